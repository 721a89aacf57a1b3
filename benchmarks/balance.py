"""Measures how two workers share conversations. Run it as `python -m benchmarks.balance`."""

import tempfile
from pathlib import Path

import yaml

from sglrig.base.console import table
from sglrig.deploy.run import started
from sglrig.plan import make_plan
from tests.support.balance import STYLES, TWO_WORKERS, split

ROUTINGS = {"smg's cache_aware": {"policy": "cache_aware"}, "default": {}}


def main() -> None:
    rows: list[tuple[object, ...]] = [("ROUTING", "CLIENT", "AT ONCE", "SPLIT", "MOVED")]
    for name, args in ROUTINGS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pair.yml")
            path.write_text(yaml.safe_dump(TWO_WORKERS | {"router": {"port": 29400, "args": args}}))
            with started(plan := make_plan(str(path))):
                for style, at_once in ((style, at_once) for style in STYLES for at_once in (1, 16)):
                    counts, moved = split(plan.url, style, at_once)
                    rows.append((name, style, at_once, " to ".join(map(str, counts)), moved))
    print(table(rows))


if __name__ == "__main__":
    main()
