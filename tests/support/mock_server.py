"""An OpenAI-compatible server in this process, which presents itself as SGLang and can be given a fault."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sglrig.verify.exchange import PATHS
from sglrig_stand_in import apis
from tests.support import mock_model

INFO = {
    "model_path": "/models/DeepSeek",
    "version": "0.5.23",
    "reasoning_parser": "deepseek-v4",
    "tool_call_parser": "deepseekv4",
    "max_req_input_len": 65530,
    "max_running_requests": 64,
    "enable_cache_report": True,
    "speculative_algorithm": "EAGLE",
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, *chunks, status=200, kind="application/json", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Type": kind}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk if isinstance(chunk, bytes) else json.dumps(chunk).encode())

    def do_GET(self):
        server = self.server
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        server.requests.append((self.path, self.body, dict(self.headers)))
        with suppress(ConnectionError):
            if server.intercept(self):
                return
            if server.key and self.headers["Authorization"] != f"Bearer {server.key}":
                self.send({"error": f"{self.headers['Authorization']} is wrong"}, status=401)
            elif self.path in server.routes:
                self.send(server.routes[self.path])
            elif self.path == "/generate":
                self.send({"text": mock_model.raw(self.body["text"], server.fault)})
            elif self.path in apis.PATHS and server.fault != f"no {self.path}":
                self.complete(apis.PATHS[self.path])
            else:
                self.send({"error": "not found"}, status=404)

    do_POST = do_HEAD = do_GET

    def complete(self, api):
        server = self.server
        reply = mock_model.complete(apis.as_chat(api, self.body), server.fault)
        if server.fault == "mixes" and "this code" in reply.content:
            reply.content, server.stray = reply.content + server.stray, reply.content
        whole, events = apis.FORMS[api](reply)
        if api == "chat" and self.body["messages"][1:] and server.fault != "no cache":
            whole["usage"]["prompt_tokens_details"] = {
                "cached_tokens": len(self.body["messages"][0]["content"])
            }
        if self.body.get("return_spec_tokens_details"):
            accepted = 1.03 if server.fault == "dead draft" else 2.9
            whole["sglext"] = {"spec_tokens_details": {"spec_accept_length": accepted}}
        if not self.body.get("stream"):
            self.send(whole)
            return
        events = {
            "stalls": events[:1],
            "breaks off": events[:2],
            "error event": [*events[:2], {"error": {"message": "decode died"}}],
        }.get(server.fault, events)
        self.send(*map(apis.sse, events), kind="text/event-stream")
        if server.fault == "stalls":
            server.closing.wait()
        if server.fault != "breaks off":
            self.wfile.write(b"data: [DONE]\n\n" * (api == "chat"))


class MockServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, fault, key, info):
        super().__init__(("127.0.0.1", 0), Handler)
        self.fault, self.key, self.stray = fault, key, ""
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {"/v1/models": {"data": [{"id": "demo"}]}, "/server_info": INFO | info}
        self.requests, self.closing = [], threading.Event()

    def intercept(self, handler):
        """A test may replace this, and return true where it has answered."""

    def bodies(self, path=PATHS["chat"]):
        return [body for asked, body, _ in self.requests if asked == path]


@contextmanager
def mock_server(fault=None, key=None, **info):
    with MockServer(fault, key, info) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
