"""The candidate `prefix cache on decode`, on real prefill and decode workers."""

import re

import httpx2
import pytest

from sglrig.deploy.run import started
from sglrig.plan import make_plan
from tests.support.stack import post

pytestmark = pytest.mark.drill

FIRST = {"role": "user", "content": "Here is a long file. " * 400}
LATER = [{"role": "assistant", "content": "I see."}, {"role": "user", "content": "Go on"}]


def sent_megabytes(plan):
    metrics = httpx2.get(f"{plan.workers[0].url}/metrics", trust_env=False).text
    return sum(map(float, re.findall(r"^sglang:kv_transfer_total_mb_sum\S* (\S+)", metrics, re.MULTILINE)))


def test_a_second_turn_sends_only_what_is_new(host_file):
    plan = make_plan(host_file("demo", args={"disaggregation-decode-enable-radix-cache": True}))
    with started(plan):
        before = sent_megabytes(plan)
        post(plan, "chat", {"messages": [FIRST], "max_tokens": 2})
        first = sent_megabytes(plan) - before
        answer = post(plan, "chat", {"messages": [FIRST, *LATER]}).json()
        second = sent_megabytes(plan) - before - first
    assert answer["choices"][0]["message"]["content"] == "You said: Go on"
    assert 0 < second < first / 10, (first, second)
