"""Real SGLang with its response store on, shared by two named keys, on each release that has a runtime."""

import json

import httpx2
import openai
import pytest

from sglrig.agent.router.usage import tokens_in
from tests.support.cli import sglrig
from tests.support.lab import new_host
from tests.support.stack import client
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill


@pytest.fixture(scope="module", params=["0.5.23", "0.5.22", "1.0.1"])
def host(request):
    keys = {"workers": [{"role": "both"}], "args": {"enable-response-store": True}, "sglang": request.param}
    with new_host("stored", stand_in=False, base_port=25000, router={"port": 25090}, **keys) as host:
        sglrig("deploy", host.file)
        yield host


def key_for(host, *words):
    return next(word for word in sglrig("keys", "add", host.file, *words).split() if "sglrig-" in word)


def test_a_key_reaches_only_its_own_conversations(host):
    ann, *others = (
        client(host.plan.url, key) for key in (key_for(host, "ann"), key_for(host, "ben"), "none")
    )
    first = ann.responses.create(model="demo", input="A private word", store=True)
    assert ann.responses.retrieve(first.id).output_text == first.output_text
    second = ann.responses.create(model="demo", input="And more", previous_response_id=first.id)
    assert second.usage.input_tokens > first.usage.input_tokens
    for other in others:
        with pytest.raises(openai.NotFoundError):
            other.responses.retrieve(first.id)
        with pytest.raises(openai.NotFoundError):
            other.responses.create(model="demo", input="Say it again", previous_response_id=first.id)


@pytest.mark.parametrize("path", ["chat/completions", "messages"])
def test_a_key_reaches_only_its_own_prefixes(host, path):
    body = {"model": "demo", "max_tokens": 2, "messages": [{"role": "user", "content": f"{path} " * 200}]}

    def hits(key):
        url, headers = f"{host.plan.url}/v1/{path}", {"x-api-key": key}
        usage = tokens_in(
            httpx2.post(url, json=body, headers=headers, trust_env=False, timeout=120).json()["usage"]
        )
        return usage["prompt_tokens"] - usage.get("cached_tokens", 0) < 1000

    one, other = (key_for(host, f"{name}-{len(path)}") for name in ("one", "other"))
    assert [hits(key) for key in (one, one, other)] == [False, True, False]


def test_a_response_in_the_background_counts_against_its_key(host):
    limited = client(host.plan.url, key_for(host, "ci", "--limit=1"))
    started = limited.responses.create(model="demo", input="word " * 100, background=True, store=True)
    with pytest.raises(openai.RateLimitError):
        limited.responses.create(model="demo", input="Hi")
    eventually(lambda: limited.responses.retrieve(started.id).status == "completed")

    def counted():
        rows = json.loads(sglrig("keys", "list", host.file, "--json"))["keys"]
        return next((one["running"], one["output_tokens"]) for one in rows if one["name"] == "ci")

    eventually(lambda: counted() == (0, limited.responses.retrieve(started.id).usage.output_tokens))
