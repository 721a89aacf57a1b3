"""A real model that thinks and calls tools. It writes about two tokens a second, so this takes an hour."""

import re
import signal
import subprocess
from dataclasses import replace

import pytest

from sglrig.plan import make_plan
from sglrig.verify.checks import CHECKS
from sglrig.verify.endpoint import Address, Endpoint, Expected
from sglrig.verify.suite import Limits, verify
from tests.support.cli import SGLRIG

pytestmark = pytest.mark.drill

PLAN = make_plan("smollm3")
# Each of these takes minutes. `sglrig verify smollm3` runs them too.
BEYOND_THE_HOUR = {
    "closed thought",
    "no markers in the content",
    "the right tool",
    "typed arguments",
    "parallel calls",
    "tool_choice required",
    "finish_reason",
    "JSON schema",
    "needle in a long prompt",
    "concurrent requests",
}


@pytest.fixture(scope="module")
def smoke_test():
    """What `sglrig run` has printed by the time that it serves."""
    with subprocess.Popen(
        [SGLRIG, "run", "smollm3"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        try:
            said = ""
            while "Serving smollm3" not in said and (line := run.stdout.readline()):
                said += line
            print(said)
            assert run.poll() is None, said
            yield said
        finally:
            run.send_signal(signal.SIGINT)
            run.communicate(timeout=120)


def test_the_smoke_test_skips_nothing_that_the_model_can_do(smoke_test):
    verdicts = re.findall(r"^(PASS|SKIP|FAIL)  ([^:\n]+)", smoke_test, re.MULTILINE)
    assert {name: word for word, name in verdicts} == {
        check.name: "SKIP" if check.name == "effort" else "PASS" for check in CHECKS if check.gate
    }


def test_verify_passes_on_all_three_apis(smoke_test):
    checks = [check for check in CHECKS if not check.gate and check.name not in BEYOND_THE_HOUR]
    expected = replace(Expected.of(PLAN.models[0], PLAN.router), prompt_tokens=1000)
    report = verify(Endpoint(Address(PLAN.url), expected), Limits(), checks, print)
    print(*(f"{one.status} {one.name}: {one.detail} {one.seconds:.0f}" for one in report.results), sep="\n")
    assert {one.name: one.detail for one in report.results if one.status == "fail"} == {}
    skipped = {one.name for one in report.results if one.status == "skip"}
    assert skipped == {"reasoning sent back", "agent loop"}
