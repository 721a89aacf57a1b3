"""The owner's end of `notify` and `heartbeat`: a server that keeps what it gets."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

TOKEN = "a-secret-of-the-owner"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(self.server.messages, message)

    def do_GET(self):
        self._answer(self.server.beats, self.path)

    def _answer(self, kept, what):
        if self.server.status == 200:
            kept.append(what)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


class Owner(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages, self.beats, self.status = [], [], 200
        self.notify, self.heartbeat = (
            f"{one}://127.0.0.1:{self.server_port}/{TOKEN}" for one in ("json", "http")
        )

    @property
    def titles(self):
        return [one["title"].partition(": ")[2] for one in self.messages]


@contextmanager
def owner_listening():
    with Owner() as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
