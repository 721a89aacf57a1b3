"""A request's images, audio and video, on their way through the proxy."""

import asyncio
import json

import pytest

from sglrig.agent.router import media
from tests.support.mock_server import mock_server
from tests.support.proxy import BEARER, through_the_proxy

INLINE = "data:image/png;base64,aW1hZ2U="


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def image_block(url):
    return {"type": "image", "source": {"type": "url", "url": url}}


FORMS = {
    **{
        kind: lambda url, kind=kind: (
            "chat/completions",
            {"messages": user({"type": kind, kind: {"url": url}})},
        )
        for kind in ("image_url", "video_url", "audio_url")
    },
    "input_image": lambda url: ("responses", {"input": user({"type": "input_image", "image_url": url})}),
    "a call's output": lambda url: (
        "responses",
        {"input": [{"type": "function_call_output", "output": [{"type": "input_image", "image_url": url}]}]},
    ),
    "a block": lambda url: ("messages", {"messages": user(image_block(url))}),
    "a tool's result": lambda url: (
        "messages/count_tokens",
        {"messages": user({"type": "tool_result", "content": [image_block(url)]})},
    ),
}


def send(path, body, hosts=()):
    """Returns the status, the answer's text, and the body that reached smg."""

    async def use(client):
        text = body if isinstance(body, str) else json.dumps(body)
        response = await client.post(f"/v1/{path}", headers=BEARER, data=text)
        return response.status, await response.text()

    (status, text), reached = through_the_proxy(use, media_hosts=hosts)
    return status, text, json.loads(asyncio.run(reached[0].read())) if reached else None


@pytest.fixture
def server():
    def answer(to):
        if to.path == "/moved":
            to.send(status=302, Location=served.url.replace("127.0.0.1", "localhost") + "/a.png")
        else:
            to.send(b"image", Content_Type="image/png")
        return True

    with mock_server() as served:
        served.intercept = answer
        yield served


@pytest.mark.parametrize("form", FORMS)
def test_only_inline_media_reaches_a_worker(form, server):
    for named in (
        "/etc/passwd",
        "file:///etc/passwd",
        "weights/a.png",
        f"{server.url}/a.png",
        ["/etc/passwd"],
    ):
        status, text, reached = send(*FORMS[form](named))
        assert (status, reached, "as a data: URL" in text) == (400, None, True)
    assert server.requests == []
    assert send(*FORMS[form](INLINE))[2] == FORMS[form](INLINE)[1]


def test_a_key_is_read_as_the_worker_reads_it():
    path, body = FORMS["input_image"]("/etc/passwd")
    assert send(path, json.dumps(body).replace('"image_url"', '"image_\\u0075rl"'))[0] == 400


def test_a_url_in_a_calls_arguments_is_only_text():
    call = {
        "type": "tool_use",
        "input": {"image_url": "https://a.example/a.png", "content": [image_block("/a")]},
    }
    assert send("messages", body := {"messages": user(call)})[2] == body


@pytest.mark.parametrize("form", FORMS)
def test_media_on_a_listed_host_arrives_inline(form, server):
    assert send(*FORMS[form](f"{server.url}/a.png"), ["127.0.0.1"])[2] == FORMS[form](INLINE)[1]


def test_a_listed_host_cannot_lead_to_another_or_send_without_end(server, monkeypatch):
    status, text, _ = send(*FORMS["image_url"](f"{server.url}/moved"), ["127.0.0.1"])
    assert (status, "does not list 'localhost'" in text) == (400, True)
    assert send(*FORMS["image_url"](f"{server.url}/a.png"), ["127.0.0.1:1"])[0] == 400
    monkeypatch.setattr(media, "MOST_BYTES", 4)
    assert "is larger than" in send(*FORMS["image_url"](f"{server.url}/a.png"), ["127.0.0.1"])[1]
