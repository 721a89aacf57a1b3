"""One request and all that came of it: the evidence that checks return and the diagnosis reads."""

import json
import shlex
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from sglrig.verify.key import VARIABLE, excerpt
from sglrig.verify.replies import Json, Reply

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
_LONGEST_CURL_BODY = 4000


class Trouble(Enum):
    UNREACHABLE = auto()
    STATUS = auto()
    DEADLINE = auto()
    NO_TIME = auto()  # the whole run's, before this request had its own
    BROKEN_STREAM = auto()
    FLOOD = auto()
    MALFORMED = auto()


@dataclass
class Exchange:
    url: str
    path: str
    body: Json | None = None
    reply: Reply = field(default_factory=Reply)
    document: Any = None  # from a route that is not one of the three APIs
    trouble: Trouble | None = None
    status: int | None = None
    said: str = ""  # what the trouble was, safe to print
    has_key: bool = False
    stalled: bool = False  # nothing came in the second half of its last wait

    @property
    def streamed(self) -> bool:
        return bool(self.body and self.body.get("stream"))

    def summary(self) -> str:
        reply = self.reply
        if self.trouble and reply == Reply():
            return self.said
        parts = [f"reasoning {excerpt(reply.reasoning, 80)}", f"content {excerpt(reply.content, 80)}"]
        parts += [f"call {excerpt(f'{call.name}({call.arguments})')}" for call in reply.calls[:2]]
        parts += [f"finish {excerpt(reply.finish, 20)}"] if reply.finish else []
        parts += [f"{reply.output_tokens} tokens"] if reply.output_tokens is not None else []
        return ", ".join([*parts, self.said] if self.said else parts)

    def curl(self, seconds: float) -> str:
        line = f"curl -sSN -m {seconds:.0f} {shlex.quote(self.url + self.path)}"
        if self.has_key:
            line += f' -H "Authorization: Bearer ${VARIABLE}"'
        if self.body is None:
            return line
        body = json.dumps(self.body, separators=(",", ":"))
        data = shlex.quote(body)
        if len(body) > _LONGEST_CURL_BODY:
            data = "@request.json  # this cause's `request` in --json"
        return f"{line} -H 'Content-Type: application/json' -d {data}"
