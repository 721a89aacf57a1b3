"""Times the commands that have a speed goal, each beside a baseline from the same run."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sglrig.plan import make_plan
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import recipe_for

SGLRIG = Path(sys.executable).with_name("sglrig")


@dataclass(frozen=True)
class Timing:
    seconds: float
    goal: float
    baseline: str
    baseline_seconds: float

    def __str__(self) -> str:
        return (
            f"{self.seconds:.2f} s = {self.seconds / self.goal:.2f} x the goal ({self.goal:g} s)"
            f" = {self.seconds / self.baseline_seconds:.2f} x {self.baseline} ({self.baseline_seconds:.2f} s)"
        )


def median_seconds(argv: Sequence[str | Path], runs: int, env: dict[str, str] | None = None) -> float:
    samples = []
    for _ in range(runs):
        started = time.perf_counter()
        result = subprocess.run(argv, capture_output=True, text=True, env=os.environ | (env or {}))
        samples.append(time.perf_counter() - started)
        if result.returncode:
            sys.exit(result.stderr)
    return statistics.median(samples)


def plan() -> Timing:
    imports = median_seconds([sys.executable, "-c", "import typer, yaml; from pydantic import BaseModel"], 15)
    return Timing(median_seconds([SGLRIG, "plan", "blackwell"], 15), 0.5, "importing its libraries", imports)


def demo() -> Timing:
    demo_plan = make_plan("demo")
    python = local_runtime(recipe_for(demo_plan.sglang, demo_plan.card.device)) / "bin/python"
    server = (python, "-c", "import sglang.srt.entrypoints.http_server")
    imports = median_seconds(server, 3, demo_plan.services[0].env)
    return Timing(median_seconds([SGLRIG, "run", "demo", "--once"], 3), 90, "importing SGLang", imports)


GOALS: dict[str, Callable[[], Timing]] = {"plan": plan, "demo": demo}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GOALS, default=list(GOALS))
    names = parser.parse_args().only
    print(f"{os.cpu_count()} CPU cores")
    for name in names:
        print(f"{name:<9}{GOALS[name]()}", flush=True)
