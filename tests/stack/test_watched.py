"""What the monitoring reads of real SGLang. The sandbox's stand-in could only repeat our own names back."""

import re

import pytest

from sglrig.agent.canary import health
from sglrig.agent.canary.questions import RouterClient
from sglrig.agent.system import fetch
from sglrig.base.paths import ASSETS
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

AFTER_A_FAILURE = "sglang:num_transfer_failed_reqs_total"


def test_the_canary_reads_each_worker_and_finds_nothing_broken(serving):
    def progress():
        return [health.take(worker.url, None, None).progress for worker in serving.workers]

    before, router = progress(), RouterClient(serving.url, "demo", "")
    assert router.behaviour_faults(thinks=True, calls_tools=True) == {"thinking": None, "tool_call": None}
    eventually(lambda: all(now > then for now, then in zip(progress(), before, strict=True)))


def test_sglang_publishes_each_metric_of_the_dashboard_and_the_alerts(serving):
    queries = "".join(path.read_text() for path in (ASSETS / "deploy/monitoring").glob("*.yml"))
    wanted = set(re.findall(r"sglang:\w+", queries)) - {AFTER_A_FAILURE}
    RouterClient(serving.url, "demo", "").ask("Hello.", 60, max_tokens=200)
    published = "".join(fetch(f"{worker.url}/metrics") for worker in serving.workers)
    assert len(wanted) > 5
    assert wanted <= set(re.findall(r"^sglang:\w+", published, re.MULTILINE))
