"""The gate, against servers that look healthy and are wrong."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sglrig.errors import Failed
from sglrig.plan import make_plan
from sglrig.verify.gate import pass_gate

MODEL = make_plan("kpro5").model
ANSWER = {"reasoning_content": "Hm.", "content": "Paris.", "finish": "stop"}


def call(name="get_weather", arguments='{"city": "Paris"}', **changes):
    function = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"reasoning_content": "Hm.", "tool_calls": [function], "finish": "tool_calls"} | changes


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        replies = self.server.calls if "tools" in body else self.server.answers
        message = replies.pop(0) if len(replies) > 1 else replies[0]
        choice = {"index": 0, "message": message, "finish_reason": message.get("finish")}
        self.send_response(message.get("status", 200))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Server) as server:
        server.answers, server.calls, server.requests = [ANSWER], [call()], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_sound_server_passes_without_being_asked_to_think(server, capsys):
    pass_gate(server.url, MODEL)
    assert capsys.readouterr().out.count("PASS") == 2
    assert not [word for word in ("think", "reason") if word in json.dumps(server.requests)]


def test_one_miss_by_chance_does_not_fail_a_deploy(server):
    server.calls = [ANSWER, call()]
    pass_gate(server.url, MODEL)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("kind", "message", "expected"),
    [
        ("answers", ANSWER | {"reasoning_content": None}, "answer: the reply has no reasoning"),
        ("answers", ANSWER | {"reasoning_content": "\n\n"}, "answer: the reply has no reasoning"),
        ("answers", ANSWER | {"content": None}, "the answer is empty"),
        ("answers", ANSWER | {"content": "Hm.</think>Paris."}, "holds the marker </think>"),
        ("answers", {"status": 503}, "the request failed: Error code: 503"),
        ("calls", ANSWER, "no tool call"),
        ("calls", ANSWER | {"content": "<tool_call>get_weather"}, "holds the marker <tool_call>"),
        ("calls", call(reasoning_content=None), "tool call: the reply has no reasoning"),
        ("calls", call(name="search"), "search, which was not offered"),
        ("calls", call(arguments='{"city": "Par'), "not a JSON object with the city"),
        ("calls", call(arguments='{"arguments": {"city": "Paris"}}'), "not a JSON object with the city"),
        ("calls", call(finish="stop"), "finish_reason is stop"),
    ],
)
def test_a_silent_fault_fails_the_gate(server, kind, message, expected):
    setattr(server, kind, [message])
    with pytest.raises(Failed, match=expected):
        pass_gate(server.url, MODEL)
