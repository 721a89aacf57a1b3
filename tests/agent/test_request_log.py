import logging

import pytest

from sglrig.agent.router import PROBE
from sglrig.agent.router.smg import relay
from tests.support.proxy import BEARER, through_the_proxy


def ask(headers, answer=None, model="m", **options):
    async def use(client):
        response = await client.post("/v1/chat/completions", json={"model": model}, headers=headers)
        return response.status, response.headers["x-request-id"]

    return through_the_proxy(use, answer, **options)


@pytest.mark.parametrize(
    ("sent", "is_kept"), [("mine-1.a", True), ("", False), ("a b", False), ("a" * 129, False)]
)
def test_the_client_the_router_and_the_log_have_one_id(caplog, sent, is_kept):
    caplog.set_level(logging.INFO)
    (_, named), (reached,) = ask(BEARER | {"X-Request-Id": sent}, model="a\nb")
    assert (named == sent, reached.headers.getall("x-request-id")) == (is_kept, [named])
    (line,) = (one for one in caplog.messages if one.startswith("request "))
    assert line.startswith(f"request {named}: POST /v1/chat/completions, key ")
    assert "model 'a\\nb': answered 200" in line


def test_a_refusal_is_logged_and_a_probe_is_not(caplog):
    caplog.set_level(logging.INFO)
    (status, named), _ = ask({})
    ask(BEARER | {"x-request-id": PROBE})
    assert [one.partition(" after")[0] for one in caplog.messages if one.startswith("request ")] == [
        f"request {named}: POST /v1/chat/completions: answered {status}"
    ]


def test_the_routers_output_loses_its_colours_and_its_probes(capsys):
    relay([f'request_id\x1b[0m="{PROBE}" finished\n', '\x1b[1mrequest_id="mine"\n', "a warning\n"])
    assert capsys.readouterr().out == 'request_id="mine"\na warning\n'
