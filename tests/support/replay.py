"""Replays conversations on the prefix cache that a shipped host's first worker would have."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sglrig.host.rehearsal.checkpoints import write_described
from sglrig.plan import plan_of
from sglrig.plan.document import read_document
from sglrig.plan.files import read_sources, sources_of
from sglrig_replay.conversations import Workload
from tests.support.fake_card import on_a_fake_card

IN_RAM = {"enable-hierarchical-cache": "true", "hicache-write-policy": "write_back"}
UNCAPPED = {"mamba-max-states-per-path": "false", "mamba-full-memory-ratio": "1.05"}
ONE_WAITS = Workload(waiting=(60_000,), working=(12_000,), turns=40)
TWO_WAIT = Workload(waiting=(40_000, 30_000), working=(15_000,) * 4, turns=12, at_once=4)
ALL_SLOTS_BUSY = Workload(waiting=(30_000,), working=(12_000,) * 8, turns=10, at_once=8)
REPLIES_CHANGE = Workload(waiting=(60_000,), working=(30_000,), turns=50, keeps_replies=False)
SUBAGENTS = Workload(waiting=(60_000,), working=(12_000,) * 30, turns=1)
PAST_THE_POOL = Workload(waiting=(60_000,) * 4, working=(30_000,), turns=10)


def replay(host: str, keys: dict[str, Any], workloads: list[Workload]) -> tuple[int, list[list[float]]]:
    """Returns the KV pool's tokens, and each later turn's share of hits. `keys` replace the host file's."""
    path = read_sources(host, None).host_path
    plan = plan_of(sources_of(read_document(path) | keys, path))
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_described(plan.models[0].checkpoint, Path(scratch, "model"))
        asked = json.dumps(list(map(asdict, workloads)))
        result = on_a_fake_card(plan, folder, "sglrig_replay", asked, env={"TRITON_INTERPRET": "1"})
    return result["kv_tokens"], result["shares"]
