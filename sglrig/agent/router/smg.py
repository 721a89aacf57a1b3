"""Starts smg, tidies its output, and asks it whether it is ready and whether it still answers."""

import asyncio
import ctypes
import os
import re
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiohttp import ClientError, ClientSession, ClientTimeout

from sglrig.agent.router import PROBE, REQUEST_ID, SMG_IS_FROZEN, ProxySettings

_PR_SET_PDEATHSIG = 1
_READY_SECONDS = 10  # for smg to find the workers that are up. Those that load may take an hour
PROBE_SECONDS, _MOST_UNANSWERED = 5, 4
# smg takes a key only as a flag, which every user could read in its command line.
_WITH_A_KEY = "import os, sys, smg.cli; smg.cli.main([*sys.argv[1:], '--api-key', os.environ['SMG_KEY']])"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# smg reports the second once a second, for as long as a worker loads.
_PROBES = (f'request_id="{PROBE}"', "step_id=detect_connection_mode")


async def start(words: Sequence[str], key: str) -> tuple[asyncio.subprocess.Process, threading.Thread]:
    """Returns smg, which ends if this process does, and the thread that prints its output."""
    libc = ctypes.CDLL(None)
    reading, writing = os.pipe()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", _WITH_A_KEY, *words),
        env=os.environ | {"SMG_KEY": key},
        stdout=writing,
        stderr=writing,
        preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    os.close(writing)
    printer = threading.Thread(target=relay, args=[os.fdopen(reading, errors="replace")], daemon=True)
    printer.start()
    return process, printer


def relay(lines: Iterable[str]) -> None:
    """Prints smg's output without its colours, and without the health probes."""
    for line in lines:
        plain = _COLOUR.sub("", line)
        if not any(mark in plain for mark in _PROBES):
            print(plain, end="", flush=True)


async def register(settings: ProxySettings, key: str) -> None:
    """Names those workers to smg, once it listens. It then waits for each to come up."""
    left = list(settings.registers)
    headers = {REQUEST_ID: PROBE, "Authorization": f"Bearer {key}"}
    async with ClientSession(raise_for_status=True, headers=headers) as session:
        while left:
            worker = {"url": left[-1], "worker_type": "regular"}
            try:
                async with session.post(f"{settings.upstream}/workers", json=worker):
                    left.pop()
            except ClientError:
                await asyncio.sleep(0.2)


async def until_ready(settings: ProxySettings, stop: asyncio.Event) -> None:
    """Leaves new connections waiting while smg starts, since it would fail their requests."""
    wanted = len(settings.workers) if settings.models else 0  # smg is ready as soon as any one model is
    with suppress(TimeoutError):
        async with asyncio.timeout(_READY_SECONDS), ClientSession(raise_for_status=True) as session:
            while not stop.is_set():
                await asyncio.sleep(0.05)
                with suppress(ClientError):
                    async with session.get(f"{settings.upstream}/readiness") as answer:
                        if not wanted or (await answer.json())["healthy_workers"] >= wanted:
                            return


async def until_frozen(upstream: str) -> str:
    """Returns the words for the journal, once smg has left several probes in a row unanswered."""
    unanswered, timeout = 0, ClientTimeout(PROBE_SECONDS)
    async with ClientSession(timeout=timeout, headers={REQUEST_ID: PROBE}) as session:
        while unanswered < _MOST_UNANSWERED:
            try:
                with suppress(ClientError):  # it is starting, or has ended
                    (await session.get(f"{upstream}/health")).release()
                unanswered = 0
                await asyncio.sleep(PROBE_SECONDS)
            except TimeoutError:
                unanswered += 1
    return f"{SMG_IS_FROZEN}: it has not answered for {unanswered * PROBE_SECONDS:.0f} s"
