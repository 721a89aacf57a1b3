"""What real SGLang and smg log. The drill's stand-in has no access log to keep quiet."""

import re

import httpx2
import pytest

from sglrig.agent.canary import health
from sglrig.agent.system import fetch
from sglrig.deploy.run import log_folder
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def logs(plan):
    return {one.name: (log_folder(plan) / f"{one.name}.log").read_text() for one in plan.services}


@pytest.mark.parametrize("stream", [False, True])
def test_one_id_is_in_the_log_of_each_service(serving, stream):
    body = {"model": "demo", "messages": [{"role": "user", "content": "Hello"}], "stream": stream}
    named = httpx2.post(f"{serving.url}/v1/chat/completions", json=body, trust_env=False).headers[
        "x-request-id"
    ]
    ended = rf"request {named}: (POST .*: )?answered 200"
    eventually(lambda: all(re.search(ended, text) for text in logs(serving).values()), seconds=10)
    assert {name: text.count(named) for name, text in logs(serving).items()} == {
        "prefill-0": 2,
        "decode-0": 2,
        "router": 3,
    }


def test_no_service_logs_a_health_probe(serving):
    for worker in serving.workers:
        health.take(worker.url, None, None)
        fetch(f"{worker.url}/health")
    fetch(
        f"{serving.url}/v1/chat/completions",
        {"model": "demo", "messages": [{"role": "user", "content": "Hi"}]},
        60,
    )
    probes = r'"GET /(health|metrics|v1/loads)|sglrig-probe'
    assert [name for name, text in logs(serving).items() if re.search(probes, text)] == []
