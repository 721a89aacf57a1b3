"""The sizes of an agent's sessions, and the text that fills them."""

import secrets
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from pydantic import BaseModel, ConfigDict

from sglrig.base.console import warn
from sglrig.base.errors import Failed, Refused
from sglrig.measure.server import MOST_TOKENS_AT_ONCE, VERIFY_HINT, ask
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.exchange import PATHS
from sglrig.verify.server import Server

_MARGIN = 1.25  # one piece of code has more tokens than another of its length
_TURN_MARKUP = 150  # tokens of a call and of the tags around its result, at most
_TASK = "Review the code that you are shown. For each function, explain at length what it does and may break."
_TOOLS = {
    "read_file": ("Returns the text of a file.", {"path": "string", "first_line": "integer"}),
    "write_file": ("Creates a file, or replaces all of its text.", {"path": "string", "text": "string"}),
    "edit_file": ("Replaces one passage of a file.", {"path": "string", "old": "string", "new": "string"}),
    "search": ("Lists the lines that match a pattern.", {"pattern": "string", "folder": "string"}),
    "bash": ("Runs a command, and returns its output.", {"command": "string", "seconds": "integer"}),
}


class Workload(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    prompt_tokens: int = 16_384  # the instructions and tools that all the sessions share
    turns: int = 6
    turn_tokens: int = 2048  # of each tool result
    output_tokens: int = 256
    pause_seconds: float = 2  # the mean, before each turn
    first_token_seconds: float = 5  # with the next, the latency target
    tokens_per_second: float = 20

    @property
    def longest_prompt(self) -> int:
        """Returns the most tokens that the last turn may need, with its answer."""
        grown = (self.turns - 1) * (self.turn_tokens * _MARGIN + self.output_tokens + _TURN_MARKUP)
        return round(self.prompt_tokens * _MARGIN + grown + self.output_tokens + _TURN_MARKUP)

    def __str__(self) -> str:
        return (
            f"{self.turns} turns on a shared prompt of {self.prompt_tokens:,} tokens, with "
            f"{self.turn_tokens:,} more in and {self.output_tokens:,} out each turn, "
            f"and pauses of {self.pause_seconds:g} s"
        )


_FOR_A_CPU = Workload(prompt_tokens=256, turns=3, turn_tokens=64, output_tokens=16, pause_seconds=0.5)


def workload_for(asked: dict[str, Any], on_cpu: bool, context: int | None, sessions: int) -> Workload:
    """Returns the workload with the sizes that were asked for. The others shrink to fit the context."""
    usual = workload = (_FOR_A_CPU if on_cpu else Workload()).model_copy(update=asked)
    while context and workload.longest_prompt > context:
        sizes = {name: getattr(workload, name) for name in ("prompt_tokens", "turn_tokens", "output_tokens")}
        halved = {name: size // 2 for name, size in sizes.items() if name not in asked and size >= 128}
        if not halved:
            raise Refused(
                f"the last turn may need {workload.longest_prompt:,} tokens, and the context has {context:,}",
                "lower --prompt-tokens, --turns, --turn-tokens or --output-tokens",
            )
        workload = workload.model_copy(update=halved)
    if workload.longest_prompt * sessions > MOST_TOKENS_AT_ONCE:
        raise Refused(f"a run has at most {MOST_TOKENS_AT_ONCE:,} tokens at once", "lower --concurrency")
    if workload != usual:
        warn(f"the sessions are made shorter, to fit the context of {context:,} tokens")
    return workload


@dataclass(frozen=True)
class Writer:
    """Writes sessions from real code, sized by the server's own count of tokens."""

    workload: Workload
    tool_tokens: int
    characters_per_token: float

    @classmethod
    def measured(cls, endpoint: Endpoint, workload: Workload) -> "Writer":
        random = Random(0)
        sample = "".join(_code(100, random) for _ in range(20))

        async def count(server: Server, text: str) -> int:
            messages = [{"role": "user", "content": _TASK + text}]
            body = {"model": endpoint.model_name, "messages": messages, "tools": _tools(), "max_tokens": 1}
            exchange = await server.ask(PATHS["chat"], body)
            if exchange.trouble or not exchange.reply.prompt_tokens:
                why = exchange.said or "its answer has no usage"
                raise Failed(f"{server.address.url} did not count a prompt with tools: {why}", VERIFY_HINT)
            return exchange.reply.prompt_tokens

        bare = ask(endpoint, lambda server: count(server, ""))
        added = ask(endpoint, lambda server: count(server, sample)) - bare
        return cls(workload, bare, min(8, max(1, len(sample) / max(1, added))))

    def round(self, sessions: int, turns: int) -> dict[str, Any]:
        """Returns sessions to run at once. Each call gives the same work, and none of it is cached."""
        workload, random, nonce = self.workload, Random(1), secrets.token_hex(4)
        shared = self._text(workload.prompt_tokens - self.tool_tokens, random)
        return {
            # A template may put either of these first.
            "tools": _tools(nonce),
            "instructions": f"Workspace {nonce}. You are a coding agent. The project begins:\n{shared}",
            "sessions": [
                {
                    "task": f"Ticket {number}. {_TASK}",
                    "results": [self._text(workload.turn_tokens, random) for _ in range(turns - 1)],
                    "pauses": [random.uniform(0, 2 * workload.pause_seconds) for _ in range(turns)],
                }
                for number in range(sessions)
            ],
        }

    def _text(self, tokens: int, random: Random) -> str:
        return _code(max(0, round(tokens * self.characters_per_token)), random)


def _tools(nonce: str = "00000000") -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": f"In workspace {nonce}. {description}",
                "parameters": {
                    "type": "object",
                    "properties": {key: {"type": kind} for key, kind in keys.items()},
                    "required": list(keys)[:1],
                },
            },
        }
        for name, (description, keys) in _TOOLS.items()
    ]


def _code(characters: int, random: Random) -> str:
    source = _library() * (2 + characters // len(_library()))
    start = random.randrange(len(_library()))
    return source[start : start + characters]


@cache
def _library() -> str:
    """Returns Python's own modules. A draft model guesses real code as it would guess an agent's files."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return "".join(path.read_text("ascii", errors="ignore") for path in files)
