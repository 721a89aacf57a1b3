from dataclasses import dataclass
from pathlib import Path

import pytest

from sglrig.base.paths import PATCHES
from sglrig.plan.schema import DEFAULT_SGLANG
from sglrig.runtime.patching.series import Series, load_series, versions
from sglrig.series.cases import Scope
from sglrig.series.editing import case_runner
from sglrig.series.harness import Harness

RELEASES = [pytest.param(one, marks=[] if one == DEFAULT_SGLANG else pytest.mark.drill) for one in versions()]


@dataclass(repr=False)
class Release:
    harness: Harness
    series: Series
    scope: Scope
    patched: Path

    def send(self, exchange):
        return self.harness.send(self.patched, exchange)


@pytest.fixture(scope="package", params=RELEASES)
def release(request, runtime):
    """One release's real chat code, stock and patched, in a process of its own."""
    series, scope = load_series(request.param), Scope.of(PATCHES / request.param)
    with case_runner(series.version, scope) as runner:
        assert runner.harness, runner.obstacle
        yield Release(runner.harness, series, scope, runner.harness.overlay(series))
