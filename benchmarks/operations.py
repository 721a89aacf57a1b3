"""Measures the goals of a running host, on lab hosts. Run it as `python -m benchmarks.operations`."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.probe.machine import answering
from sglrig.agent.router import SMG_KEY
from sglrig.plan.simulations import STAND_IN
from sglrig.verify.clock import Clock
from sglrig.verify.endpoint import Address
from sglrig.verify.exchange import PATHS
from sglrig.verify.server import Server
from sglrig.verify.transport import http_client
from tests.support.lab import Host, new_host
from tests.support.load import load
from tests.support.running import running

PORTS = {"base_port": 23000, "router": {"port": 23090}}
ROUNDS = 300


def _deploy(host: Host) -> float:
    started = time.monotonic()
    subprocess.run(
        [Path(sys.executable).with_name("sglrig"), "deploy", host.file], check=True, capture_output=True
    )
    return time.monotonic() - started


def _when(condition: Callable[[], object], every: float = 0.05) -> float:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("gave up after 10 minutes")
        time.sleep(every)
    return time.monotonic()


def _against(seconds: float, goal: float) -> str:
    return f"{seconds:.1f} s = {seconds / goal:.2f} x the goal ({goal:g} s)"


async def _medians(urls: dict[str, str], key: str) -> dict[str, float]:
    """Milliseconds for a one-token stream. The routes take turns, so that they share any drift."""
    body = {"model": "demo", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "stream": True}
    times: dict[str, list[float]] = {name: [] for name in urls}
    async with http_client(key) as http:
        servers = {name: Server(Address(url), http, Clock(60)) for name, url in urls.items()}
        for _ in range(ROUNDS):
            for name, server in servers.items():
                started = time.perf_counter()
                if (exchange := await server.ask(PATHS["chat"], body)).trouble:
                    sys.exit(exchange.said)
                times[name].append(1000 * (time.perf_counter() - started))
    return {name: statistics.median(samples) for name, samples in times.items()}


def _has_ended(host: Host, pid: str) -> bool:
    return host.shown("worker-1", "MainPID") != pid


def two_workers(stand_in: bool) -> Iterator[str]:
    keys = PORTS | {
        "router": {"port": 23090, "args": {"policy": "round_robin"}}
    }  # so that each gets requests
    with new_host("benchmark-two", None, workers=[{"role": "both"}] * 2, stand_in=stand_in, **keys) as host:
        _deploy(host)
        plan = host.plan
        urls = {"direct": plan.workers[0].url, "smg": plan.router.url, "proxy and smg": plan.url}
        key = host.sh(f"cat {layout.ROUTER_RUN / SMG_KEY}")  # the others ignore it
        (_, direct), *routed = asyncio.run(_medians(urls, key)).items()
        for name, median in routed:
            yield f"{name} adds {median - direct:.1f} ms (goal 5) to {direct:.1f} ms: {median / direct:.2f} x"
        host.edit(args={"max-running-requests": 32})
        with load(Address(plan.url), clients=4) as tally:
            _deploy(host)
        yield f"a rolling deploy lost {len(tally.lost)} of {tally.whole + len(tally.lost)} requests (goal 0)"
        for signal, what, goal in (("KILL", "crashed", 10), ("STOP", "frozen", 30)):
            pid = host.shown("worker-1", "MainPID")
            host.sh(f"kill -{signal} $(pgrep -P {pid} -f schedul)")
            began = time.monotonic()
            with load(Address(plan.url), clients=4, pause=0.1) as tally:
                ended = _when(partial(_has_ended, host, pid), every=0.5)
                _when(lambda: answering([plan.workers[1].ready_url]), every=1)
                time.sleep(15)  # until it has rejoined
            lost = f"{len(tally.lost)} of {tally.whole + len(tally.lost)} new requests failed (goal 0)"
            yield f"a {what} worker had ended after {_against(ended - began, goal)}, and {lost}"


def prefill_and_decode(stand_in: bool) -> Iterator[str]:
    with new_host("benchmark-pair", None, stand_in=stand_in, **PORTS) as host:
        first, again = _deploy(host), statistics.median(_deploy(host) for _ in range(3))
        yield f"a second deploy took {_against(again, 30)} = {again / first:.2f} x the first, less its build"
        address, decode = Address(host.plan.url), host.plan.workers[1]
        with load(address, clients=200, length=300, requests=200) as tally:
            _when(lambda: tally.whole + len(tally.lost) == 200)
        yield f"of 200 concurrent streams, {len(tally.lost)} were lost or mixed (goal 0)"

        run, pid = host.shown("decode-0", "InvocationID"), host.shown("decode-0", "MainPID")
        host.sh(f"kill -STOP $(pgrep -P {pid} -f schedul)")
        frozen = time.monotonic()
        killed = _when(lambda: host.shown("decode-0", "InvocationID") != run, every=1)
        with load(address, clients=1, length=1, pause=0.1) as tally:
            ready = _when(lambda: answering([decode.ready_url]))
            served = _when(lambda: tally.whole)
        yield f"a frozen worker was killed after {killed - frozen:.0f} s"
        yield f"it was replaced after {_against(served - frozen, 120)}"
        yield f"the router served again after {_against(served - ready, 5)}"


def changed_patch(stand_in: bool) -> Iterator[str]:
    with new_host("benchmark-patch", None, workers=[{"role": "both"}], stand_in=stand_in, **PORTS) as host:
        _deploy(host)
        unchanged, times = statistics.median(_deploy(host) for _ in range(3)), []
        host.edit(patches=["mine.patch"])
        for number in range(3):
            host.file.with_name("mine.patch").write_text(
                f"--- /dev/null\n+++ b/sglang/mine.py\n@@ -0,0 +1 @@\n+N = {number}\n"
            )
            started = time.monotonic()
            with running("deploy", host.file, until="ok  Build the patched SGLang") as deploy:
                times.append(time.monotonic() - started)
                deploy.communicate()
        median = statistics.median(times)
        yield f"a patch was on the disk after {_against(median, 10)} = {median / unchanged:.2f} x no change"


PARTS = {"two-workers": two_workers, "pair": prefill_and_decode, "patch": changed_patch}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--real-sglang", action="store_true", help="start SGLang, and not the stand-in")
    asked = parser.parse_args()
    print(f"{os.cpu_count()} CPU cores. Each worker is {'SGLang' if asked.real_sglang else STAND_IN}")
    for part in asked.only:
        for line in PARTS[part](not asked.real_sglang):
            print(line, flush=True)
