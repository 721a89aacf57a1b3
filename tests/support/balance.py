"""Agents' conversations with one system prompt, and the workers that served each."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from uuid import uuid4

import httpx2

TWO_WORKERS = {
    "ssh": "local",
    "card": "cpu",
    "profile": "demo",
    "base_port": 26000,
    "workers": [{"role": "both"}, {"role": "both"}],
}
STYLES = ("chat", "Claude Code", "Codex")
_INSTRUCTIONS = "Follow the repository's conventions, and run its tests. " * 150


def split(url: str, style: str, at_once: int, conversations: int = 16) -> tuple[list[int], int]:
    """Returns how many conversations each worker began, and how many of them ever changed their worker."""
    with (
        ThreadPoolExecutor(at_once) as pool,
        httpx2.Client(base_url=url, trust_env=False, timeout=60) as http,
    ):
        served = list(pool.map(lambda _: _converse(http, style), range(conversations)))
    counts = [*sorted(Counter(workers[0] for workers in served).values(), reverse=True), 0]
    return counts[:2], sum(len(set(workers)) > 1 for workers in served)


def _converse(http: httpx2.Client, style: str) -> list[str]:
    turns, workers = [{"role": "user", "content": f"Fix the bug {uuid4()}."}], []
    for _ in range(4):
        path, body = _request(style, turns)
        answer = http.post(path, json=body | {"model": "demo"}).raise_for_status()
        workers.append(answer.headers["x-smg-routed-worker-id"])
        turns += [{"role": "assistant", "content": "I will."}, {"role": "user", "content": "Go on."}]
    return workers


def _request(style: str, turns: list[Any]) -> tuple[str, dict[str, Any]]:
    if style == "Claude Code":
        # Its billing line changes with each request, and its cache marker moves to the last turn.
        billing = f"x-anthropic-billing-header: cc_version=2.1; cc_entrypoint=cli; cch={uuid4().hex[:5]};"
        marked = {"type": "text", "text": turns[-1]["content"], "cache_control": {"type": "ephemeral"}}
        return "/v1/messages", {
            "system": [{"type": "text", "text": text} for text in (billing, _INSTRUCTIONS)],
            "messages": [*turns[:-1], {"role": "user", "content": [marked]}],
            "max_tokens": 2,
        }
    if style == "Codex":
        # Each of its conversations in a folder begins with the same user turn.
        first = {"role": "user", "content": "<environment_context><cwd>/src</cwd></environment_context>"}
        return "/v1/responses", {
            "instructions": _INSTRUCTIONS,
            "input": [first, *turns],
            "max_output_tokens": 2,
        }
    messages = [{"role": "system", "content": _INSTRUCTIONS}, *turns]
    return "/v1/chat/completions", {"messages": messages, "max_tokens": 2}
