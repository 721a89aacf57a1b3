"""No request takes prefill or decode down, or keeps a slot on them."""

import json
from random import Random

import httpx2
import pytest

from sglrig.series.cases import body_for
from sglrig.verify.exchange import PATHS
from sglrig.verify.replies import APIS
from tests.support.drills import drills_but
from tests.support.running import slots_in_use
from tests.support.schemas import drawn
from tests.support.stack import post
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

COMPLETIONS = "/v1/completions"
FATAL_TO_STOCK = [
    ("chat", {"n": 10}, 400),
    ("chat", {"top_k": 2**31}, 200),
    ("chat", {"logprobs": True, "top_logprobs": 200}, 400),
    ("chat", {"logit_bias": {"1": 1e39}}, 400),
    ("chat", {"input_ids": [2**31]}, 400),
    ("completions", {"prompt": ["hi", ""]}, 400),
]


def answer_to(plan, path, fields, stream):
    api = next((api for api in APIS if PATHS[api] == path), None)
    body = body_for(api, {}, tools=False, stream=stream) if api else {"prompt": "hi", "stream": stream}
    body |= {"model": "demo", "max_output_tokens" if api == "responses" else "max_tokens": 6} | fields
    return httpx2.post(plan.url + path, content=json.dumps(body), timeout=120, trust_env=False)


def is_idle(plan):
    return post(plan, "chat", body_for("chat", {}, False, False)).is_success and not slots_in_use(plan)


@pytest.mark.parametrize(("api", "fields", "status"), FATAL_TO_STOCK, ids=str)
def test_a_request_that_would_end_a_worker_is_served_or_refused(serving, api, fields, status):
    for stream in (False, True):
        assert answer_to(serving, PATHS.get(api, COMPLETIONS), fields, stream).status_code == status
    eventually(lambda: is_idle(serving))


@pytest.mark.parametrize("path", drills_but([*(PATHS[api] for api in APIS), COMPLETIONS], PATHS["chat"]))
def test_any_value_of_any_field_is_served_or_gets_a_client_error(serving, path):
    """The fields and their types come from the schemas that the worker publishes."""
    described = httpx2.get(f"{serving.workers[0].url}/openapi.json", trust_env=False).json()
    schemas, random = described["components"]["schemas"], Random(path)
    named = described["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    properties = schemas[named.rpartition("/")[2]]["properties"]
    # Beside `ignore_eos`, a large limit would run to the context's end.
    partners = [name for name in properties if not name.startswith("max_")]
    singles = [[name] for name in properties for _ in range(3)]
    statuses = set()
    for names in [*singles, *(random.sample(partners, 3) for _ in range(60))]:
        fields = {name: drawn(properties[name], schemas, random) for name in names}
        answer = answer_to(serving, path, fields, stream=random.random() < 0.5)
        assert answer.status_code < 500, (fields, answer.text)
        assert answer.is_success or answer.json()["error"]["message"], fields
        statuses.add(answer.status_code)
    assert statuses >= {200, 400}
    eventually(lambda: is_idle(serving))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("length", [70_000, 30_000_000])
def test_a_prompt_past_the_context_is_a_400_in_the_apis_own_words(serving, api, stream, length):
    said = {"input" if api == "responses" else "messages": [{"role": "user", "content": "a" * length}]}
    answer = post(serving, api, body_for(api, said, False, stream))
    error = answer.json()["error"]
    assert (answer.status_code, error["type"]) == (400, "invalid_request_error")
    if api == "messages":
        assert error["message"].startswith("prompt is too long: ")
    else:
        assert error["code"] == "context_length_exceeded"
