from dataclasses import dataclass
from pathlib import Path

import pytest

from sglrig.patching.series import Series, load_series, versions
from sglrig.paths import LOCKS, PATCHES
from sglrig.upgrade.cases import Scope
from sglrig.upgrade.harness import Harness, running
from sglrig.upgrade.packages import environment


@dataclass(repr=False)
class Release:
    harness: Harness
    series: Series
    scope: Scope
    patched: Path

    def send(self, exchange):
        return self.harness.send(self.patched, exchange)


@pytest.fixture(scope="package", params=versions())
def release(request, runtime):
    """One release's real chat code, stock and patched, in a process of its own."""
    series, scope = load_series(request.param), Scope.of(PATCHES / request.param)
    home = scope.environment or series.version
    is_built = runtime.name.startswith(f"{home}-")
    python = runtime / "bin/python" if is_built else environment(home, (LOCKS / home / "cpu.txt").read_text())
    with running(series.version, python, scope.borrowed) as harness:
        yield Release(harness, series, scope, harness.overlay(series))
