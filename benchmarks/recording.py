"""Measures what recording adds to the first token. Run it as `python -m benchmarks.recording`."""

import asyncio
import json
import statistics
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

import uvloop
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from sglrig.agent.router import Retention
from sglrig.agent.router.keys import Caller
from sglrig.agent.router.ledger import Ledger, LedgerEntry
from sglrig.agent.router.proxy import Proxy
from sglrig.agent.router.recorder import Recorder
from sglrig.agent.router.replies import ClientReply, Json
from sglrig.agent.router.usage import Usage

TURNS, REQUESTS_IN_A_TURN = 30, 100  # a turn outlasts a batch, so that each proxy meets its own writes
PATH, DAY = "/v1/chat/completions", 86400
BODY = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": "word " * 20_000}]})
_REMARKS = json.dumps({"thinking": True, "thinking_set_by": "default", "conversation": "a", "turns": 1})
_EVENT = {"id": "a", "choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}]}


class _Unread(ClientReply):
    def read(self, data: bytes) -> Json:
        return {}

    def read_remarks(self, text: str | bytes) -> None:
        """Reads nothing."""


class _NoLedger(Ledger):
    """The baseline. It only gives each request its id."""

    def begin(self, request: web.Request, caller: Caller | None) -> LedgerEntry:
        entry = super().begin(request, caller)
        entry.reply = _Unread(PATH)
        return entry

    def end(self, entry: LedgerEntry) -> None:
        """Keeps nothing."""


async def _router(request: web.Request) -> web.StreamResponse:
    """Sends the first token at once, and the end a moment later, as a worker's next step would."""
    await request.read()
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "x-sglrig-remarks": _REMARKS})
    await stream.prepare(request)
    await stream.write(f"data: {json.dumps(_EVENT)}\n\n".encode())
    await asyncio.sleep(0.002)
    await stream.write(b"data: [DONE]\n\n")
    return stream


async def main(folder: Path) -> None:
    router = web.Application()
    router.router.add_post(PATH, _router)
    recorders = {
        name: Recorder(folder / name, Retention(DAY, seconds, 10**9))
        for name, seconds in (("a record", 0), ("a record and its text", DAY))
    }
    writers = [asyncio.create_task(one.run()) for one in recorders.values()]
    each = {"nothing": _NoLedger(Usage())} | {name: Ledger(Usage(), one) for name, one in recorders.items()}
    times: dict[str, list[float]] = {name: [] for name in each}
    async with AsyncExitStack() as stack:
        url = f"http://127.0.0.1:{(await stack.enter_async_context(TestServer(router))).port}"
        clients = {
            name: await stack.enter_async_context(TestClient(TestServer(Proxy(url, None, ledger=ledger).app)))
            for name, ledger in each.items()
        }
        for name in (
            one for seed in range(TURNS) for one in Random(seed).sample(list(clients), len(clients))
        ):
            for _ in range(REQUESTS_IN_A_TURN):
                started = time.perf_counter()
                async with clients[name].post(PATH, data=BODY) as answer:
                    await answer.content.readline()
                    times[name].append(1000 * (time.perf_counter() - started))
                    await answer.read()
            await asyncio.sleep(0.3)
    for writer in writers:
        writer.cancel()
    (_, base), *others = ((name, statistics.median(samples)) for name, samples in times.items())
    for name, median in others:
        print(f"{name} adds {median - base:.3f} ms (goal 0.2) to {base:.2f} ms: {median / base:.2f} x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch)))
