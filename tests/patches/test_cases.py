"""patches/cases.yaml, on each release's real code."""

from dataclasses import replace

import pytest

from sglrig.runtime.patching.store import Patch
from sglrig.series.cases import body_for, first_fault, load_cases
from sglrig.series.editing import CaseRunner
from sglrig.series.harness import ScriptedRequest
from sglrig.series.rebase import no_longer_needed

pytestmark = pytest.mark.slow


def faults(release, overlay, names):
    cases = load_cases(release.scope)
    for name in names:
        if fault := first_fault(release.harness, overlay, cases[name], release.scope):
            yield f"{name}: {fault}"


def test_every_case_passes(release):
    assert list(faults(release, release.patched, load_cases(release.scope))) == []


def test_stock_fails_a_case_of_each_patch(release):
    """Otherwise an upgrade would drop the patch as no longer needed."""
    for patch in map(Patch.read, release.series.patches):
        assert any(faults(release, release.harness.stock, patch.field("Cases"))), patch.name


def test_a_patch_whose_cases_stock_passes_is_dropped_unless_another_needs_it(release):
    patches = [
        Patch("fixed-upstream", "Cases: kwargs-off", ""),
        Patch("foundation", "Cases: kwargs-off", ""),
        Patch("half-fixed", "Cases: kwargs-off, default\nRequires: foundation", ""),
    ]
    assert no_longer_needed(patches, CaseRunner(release.scope, release.harness, {})) == {"fixed-upstream"}


@pytest.mark.drill
def test_without_a_patch_one_of_its_cases_fails(release):
    patches = {path: Patch.read(path) for path in release.series.patches}
    for path, patch in patches.items():
        others = [one for one in patches if one != path and patch.name not in patches[one].field("Requires")]
        overlay = release.harness.overlay(replace(release.series, patches=tuple(others)))
        assert any(faults(release, overlay, patch.field("Cases"))), patch.name
        plain = ScriptedRequest(body_for("chat", {}, tools=True, stream=True), model=release.scope.checkpoint)
        assert release.harness.send(overlay, plain).reply.content == "ANSWER", f"{patch.name} is not separate"
