"""Measures the proxy, with a key and TLS. Run it as `python -m benchmarks.proxy`."""

import argparse
import asyncio
import json
import os
import re
import resource
import ssl
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

import yaml
from aiohttp import ClientError, ClientResponse, ClientSession, ClientTimeout, TCPConnector

from sglrig.agent.registration import smg_key
from sglrig.base.paths import HOSTS
from sglrig.deploy.run import router_folder
from sglrig.plan import make_plan
from sglrig.plan.model import Plan
from sglrig.verify.exchange import PATHS
from tests.support.running import certificate, running, service_processes, slots_in_use

KEY = "a-key-for-the-benchmark"
ROUNDS, HANG_UPS, STREAMS = 500, 20, 5000
_LENGTH = 1600  # of a stream's text, so that the first one lasts until the last has begun


@contextmanager
def _serving(folder: Path, **keys: Any) -> Iterator[Plan]:
    tls = {"cert": str(folder / "cert.pem"), "key": str(folder / "key.pem")}
    keys |= {"router": {"port": 23090, "expose": "127.0.0.1", "tls": tls}, "base_port": 23000}
    (file := folder / "host.yml").write_text(
        yaml.safe_dump(yaml.safe_load((HOSTS / "demo.yml").read_text()) | keys)
    )
    with running("run", file, until="Serving demo"):
        yield make_plan(str(file))


def _session(folder: Path) -> ClientSession:
    connector = TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=folder / "cert.pem"))
    return ClientSession(connector=connector, timeout=ClientTimeout(600), raise_for_status=True)


async def _ask(session: ClientSession, url: str, text: str, tokens: int, key: str = KEY) -> ClientResponse:
    body = {"model": "demo", "messages": [{"role": "user", "content": text}], "max_tokens": tokens}
    body |= {"stream": True, "reasoning_effort": "none"}
    return await session.post(url + PATHS["chat"], json=body, headers={"Authorization": f"Bearer {key}"})


async def _texts(answer: ClientResponse) -> AsyncIterator[str]:
    async for line in answer.content:
        for choice in json.loads(line[6:]).get("choices", []) if line.startswith(b"data: {") else []:
            if text := choice["delta"].get("content"):
                yield text


def _with_tls(plan: Plan) -> str:
    return plan.url.replace("http:", "https:")


async def first_token(plan: Plan, folder: Path) -> None:
    """The routes take turns in a shuffled order, so that they share any drift and what the last one left."""
    smgs = smg_key(router_folder(plan))
    urls = {"smg": plan.router.url, "the proxy": plan.url, "the proxy with TLS": _with_tls(plan)}
    times: dict[str, list[float]] = {name: [] for name in urls}
    async with _session(folder) as session:
        for seed in range(ROUNDS):
            for name, url in Random(seed).sample(list(urls.items()), len(urls)):
                started = time.perf_counter()
                async with await _ask(session, url, "Hi", 1, smgs if name == "smg" else KEY) as answer:
                    arrived = [time.perf_counter() async for _ in _texts(answer)]
                times[name].append(1000 * (arrived[0] - started))
    (_, alone), *others = ((name, statistics.median(samples)) for name, samples in times.items())
    for name, median in others:
        print(f"{name} adds {median - alone:.2f} ms (goal 1) to smg's {alone:.1f} ms: {median / alone:.2f} x")


async def hang_ups(plan: Plan, folder: Path) -> None:
    async with _session(folder) as session:
        for during, text in (("the prompt", "word " * 12_000), ("the answer", "word " * 1000)):
            times = []
            for number in range(HANG_UPS):
                asked = asyncio.create_task(_ask(session, _with_tls(plan), f"{number} {text}", 5000))
                while not await asyncio.to_thread(slots_in_use, plan):
                    assert not asked.done(), "the request has failed"
                if during == "the answer":
                    await anext(_texts(answer := await asked))
                    answer.close()
                asked.cancel()
                started = time.monotonic()
                while await asyncio.to_thread(slots_in_use, plan) and time.monotonic() - started < 60:
                    pass
                times.append(time.monotonic() - started)
            took = f"{statistics.median(times):.2f} s, and at most {max(times):.2f} s (goal 1)"
            print(f"a hang-up during {during} frees both workers in {took}")


def _kilobytes(field: str) -> int:
    """Reads a field of the proxy's memory. It is the one service that is given a key file."""
    (proxy,) = (
        one for one in service_processes() if b"key_file" in Path(f"/proc/{one}/cmdline").read_bytes()
    )
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{proxy}/status").read_text())[0])


async def streams(plan: Plan, folder: Path) -> None:
    opening, at_once, most = asyncio.Semaphore(100), 0, 0

    async def is_whole(session: ClientSession, text: str) -> bool:
        nonlocal at_once, most
        try:
            async with opening:
                answer = await _ask(session, _with_tls(plan), text, 2 * _LENGTH)
            at_once += 1
            most = max(most, at_once)
            try:
                return "".join([piece async for piece in _texts(answer)]) == f"You said: {text}"
            finally:
                at_once -= 1
        except (ClientError, TimeoutError):
            return False

    idle = _kilobytes("VmRSS")
    async with _session(folder) as session:
        texts = ((f"<{number}>" * _LENGTH)[:_LENGTH] for number in range(STREAMS))
        whole = await asyncio.gather(*(is_whole(session, text) for text in texts))
    peak = _kilobytes("VmHWM")
    print(
        f"of {STREAMS:,} streams, {most:,} were open at once and {whole.count(False)} lost or mixed (goal 0)"
    )
    print(f"the proxy grew from {idle:,} to {peak:,} KB: {(peak - idle) / most:.0f} KB a stream (goal 60)")


def main(parts: list[str]) -> None:
    os.environ["SGLRIG_API_KEY"] = KEY
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as name:
        certificate(folder := Path(name))
        if "sglang" in parts:
            print(f"Real prefill and decode, on {os.cpu_count()} CPU cores")
            with _serving(folder) as plan:
                asyncio.run(first_token(plan, folder))
                asyncio.run(hang_ups(plan, folder))
        if "stand-in" in parts:
            print(f"One stand-in for SGLang, on {os.cpu_count()} CPU cores")
            room = {"max-running-requests": STREAMS}
            with _serving(folder, stand_in=True, workers=[{"role": "both"}], args=room) as plan:
                asyncio.run(first_token(plan, folder))
                asyncio.run(streams(plan, folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["sglang", "stand-in"], default=["sglang", "stand-in"])
    main(parser.parse_args().only)
