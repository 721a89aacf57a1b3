"""A real draft that is hardly ever accepted: the tiny V4's random MTP head."""

from dataclasses import replace

import httpx2
import pytest

from sglrig.deploy.run import started
from sglrig.plan import make_plan
from sglrig.verify.checks import CHECKS
from sglrig.verify.endpoint import Address, Endpoint, Expected
from sglrig.verify.suite import Limits, verify
from tests.support.stack import post

pytestmark = pytest.mark.drill

MTP = {
    "speculative-algorithm": "EAGLE",
    "speculative-num-steps": 1,
    "speculative-eagle-topk": 1,
    "speculative-num-draft-tokens": 2,
}


def test_the_check_and_the_proxy_both_see_how_little_is_accepted(host_file, monkeypatch):
    monkeypatch.setattr("sglrig.verify.sampling.TRIES", 1)  # each takes minutes in Triton's interpreter
    plan = make_plan(host_file("tiny-v4", args=MTP, kernels="stock", workers=[{"role": "both"}]))
    checks = [replace(one, after="connection") for one in CHECKS if one.name == "draft"]
    endpoint = Endpoint(Address(plan.url), Expected(thinks=False), [Address(plan.workers[0].url)])
    with started(plan):
        report = verify(endpoint, Limits(request_seconds=900), checks)
        post(
            plan, "chat", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8, "temperature": 0}
        )
        (rates,) = httpx2.get(f"{plan.router.counts_url}/rates", trust_env=False).json()
    assert [one.cause for one in report.findings] == ["draft"], report.results
    assert rates["draft_steps"] > 0
    assert 1 <= rates["tokens_per_step"] <= 2
