"""Measures the prefix cache's hits in a replay. Run it as `python -m benchmarks.prefix_cache`."""

from typing import Any

from sglrig.base.console import table
from sglrig_replay.conversations import Workload
from tests.support import replay

QWEN = {
    "1 waits, 1 works": replay.ONE_WAITS,
    "2 wait, 4 work": replay.TWO_WAIT,
    "1 waits, 8 work": replay.ALL_SLOTS_BUSY,
    "1 waits, 50 changed replies": replay.REPLIES_CHANGE,
    "1 waits, 30 subagents": replay.SUBAGENTS,
    "more than the pool holds": replay.PAST_THE_POOL,
}
V4 = {
    f"4 wait for {8 * turns} turns": Workload(
        waiting=(60_000,) * 4, working=(30_000,) * 8, turns=turns, at_once=8
    )
    for turns in (30, 60)
}
_ONE_WORKER = {"workers": [{"role": "both", "gpus": "0-3"}]}
_TWO_CARDS = {"profile": "deepseek-v4-flash", "workers": [{"role": "both", "gpus": "0-1"}], "args": {}}
RUNS: dict[str, tuple[str, dict[str, Any], dict[str, Workload]]] = {
    "kpro5, states uncapped": ("kpro5", {"args": replay.UNCAPPED}, QWEN),
    "kpro5": ("kpro5", {}, QWEN),
    "kpro5, cache in RAM": ("kpro5", {"args": replay.IN_RAM}, QWEN),
    "V4 on 2 cards": ("blackwell", _TWO_CARDS, V4),
    "V4 on 4 cards": ("blackwell", _ONE_WORKER, V4),
}


def main() -> None:
    rows: list[tuple[object, ...]] = [("HOST", "POOL", "WORKLOAD", "TOKENS", "WORST TURN")]
    for title, (host, keys, workloads) in RUNS.items():
        pool, shares = replay.replay(host, keys, list(workloads.values()))
        for (name, workload), own in zip(workloads.items(), shares, strict=True):
            rows.append((title, f"{pool:,}", name, f"{workload.tokens:,}", f"{min(own):.1%}"))
    print(table(rows))


if __name__ == "__main__":
    main()
