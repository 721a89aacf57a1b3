"""A bounded load of streams against the scripted model, each of which must come back whole and unmixed."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sglrig.host.endpoints import open_endpoint
from sglrig.plan.model import Plan
from sglrig.verify.clock import Clock
from sglrig.verify.endpoint import Address
from sglrig.verify.exchange import PATHS
from sglrig.verify.server import Server
from sglrig.verify.transport import http_client

MOST_REQUESTS = 20_000


@dataclass
class Tally:
    whole: int = 0
    lost: list[str] = field(default_factory=list)


@contextmanager
def tunnel(plan: Plan) -> Iterator[Address]:
    with open_endpoint(plan.file) as target:
        yield target.address


@contextmanager
def load(
    address: Address, clients: int = 2, length: int = 60, pause: float = 0.3, requests: int = MOST_REQUESTS
) -> Iterator[Tally]:
    """Runs until the block ends, and then waits for the streams in flight."""
    tally, stop = Tally(), threading.Event()
    numbers = iter(range(requests))

    async def client(server: Server) -> None:
        for number in numbers:
            text = (f"<{number}>" * length)[:length]
            body = {"model": "demo", "messages": [{"role": "user", "content": text}], "stream": True}
            exchange = await server.ask(
                PATHS["chat"], body | {"max_tokens": length + 100, "reasoning_effort": "low"}
            )
            if exchange.trouble or exchange.reply.content != f"You said: {text}":
                tally.lost.append(exchange.summary())
            else:
                tally.whole += 1
            if stop.is_set():
                return
            await asyncio.sleep(pause)

    async def run() -> None:
        async with http_client(address.key) as http:
            server = Server(address, http, Clock(300))
            await asyncio.gather(*(client(server) for _ in range(clients)))

    thread = threading.Thread(target=lambda: asyncio.run(run()))
    thread.start()
    try:
        yield tally
    finally:
        stop.set()
        thread.join()
