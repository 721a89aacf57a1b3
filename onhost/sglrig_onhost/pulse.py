"""One look at a worker, and what a series of looks says: frozen, starved of its KV transfer, or just busy."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.error import HTTPError

from sglrig_onhost.host import NO_ANSWER, fetch, shown

IDLE_SILENCE = 20  # seconds without a scheduler step, while it does no work
BUSY_SILENCE = 300  # and while it does: one prefill step or one compile can take minutes
DEAF_SECONDS = 45  # the HTTP server is a process of its own, and waits for no prefill
STARVED_SECONDS = 40
_FAILURES = re.compile(r"^sglang:num_transfer_failed_reqs_total\b.* (\S+)$", re.MULTILINE)
_WORKING = 0.2  # of a core


@dataclass
class Pulse:
    at: float  # monotonic
    run: str = ""  # systemd's id of this start; empty on another machine, and unless the unit is active
    cpu_seconds: float | None = None
    stopped: bool = False  # by a signal or a debugger
    answers: bool = False
    silence: float = 0  # since the scheduler's last step
    progress: float = 0  # grows with each step that computes
    sending: int = 0  # prefilled requests whose KV cache has not gone yet
    receiving: int = 0  # requests that wait for theirs
    failures: float = 0  # of transfers; a client that gives up counts too
    starved: float = 0  # seconds


def take(url: str, unit: str | None, before: Pulse | None) -> Pulse:
    pulse = Pulse(time.monotonic())
    if unit:
        _read_unit(pulse, unit)
    try:
        report = fetch(f"{url}/v1/loads")
        if any((rank.get("disaggregation") or {}).get("mode") == "decode" for rank in report["loads"]):
            pulse.failures = _failures(url)
    except NO_ANSWER:
        if before and before.run == pulse.run:
            pulse.silence = pulse.at - before.at + (0 if before.answers else before.silence)
        return pulse
    pulse.answers, now = True, datetime.fromisoformat(report["timestamp"]).timestamp()
    for rank in report["loads"]:
        queues = rank.get("disaggregation") or {}
        pulse.silence = max(pulse.silence, now - rank["timestamp"])
        pulse.progress += rank["total_prefill_uncached_tokens"] + (rank["decode_moments"] or [0])[0]
        pulse.sending += queues.get("prefill_inflight_queue_reqs", 0)
        pulse.receiving += queues.get("decode_transfer_queue_reqs", 0)
    return pulse


def _failures(url: str) -> float:
    try:
        return sum(map(float, _FAILURES.findall(fetch(f"{url}/metrics"))))
    except HTTPError:  # its metrics are off
        return 0


def _read_unit(pulse: Pulse, unit: str) -> None:
    state = shown(unit, "ActiveState", "InvocationID", "CPUUsageNSec", "ControlGroup")
    if state.get("ActiveState") != "active":
        return
    pulse.run = state["InvocationID"]
    pulse.cpu_seconds = int(state["CPUUsageNSec"]) / 1e9 if state["CPUUsageNSec"].isdigit() else None
    with suppress(OSError):
        for pid in Path(f"/sys/fs/cgroup{state['ControlGroup']}/cgroup.procs").read_text().split():
            pulse.stopped |= Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[0] in "Tt"


def frozen(now: Pulse, before: Pulse | None) -> str | None:
    """It takes two looks, so that a step of the clock, or a wake from suspend, is no evidence."""
    if not (before and now.run and before.run == now.run and min(now.silence, before.silence) > 2):
        return None
    working = not now.stopped and (
        now.cpu_seconds is None
        or before.cpu_seconds is None
        or now.cpu_seconds - before.cpu_seconds > _WORKING * (now.at - before.at)
    )
    limit = IDLE_SILENCE if not working else BUSY_SILENCE if now.answers else DEAF_SECONDS
    what = "its scheduler has made no step" if now.answers else "it has not answered"
    return f"{what} for {now.silence:.0f} s" if now.silence >= limit else None


def starvation(now: Pulse, before: Pulse | None, prefills: list[tuple[Pulse, Pulse | None]]) -> float:
    """How long a decode worker has got no KV cache that it asked for, with no prefill worker to explain it.

    A transfer may hang. After one has, prefill gives that decode worker up, and each later one fails at once.
    """
    if not before or before.run != now.run:
        return 0
    if not (now.receiving and before.receiving) and now.failures <= before.failures:
        return 0
    explained = not prefills or any(
        not earlier
        or not prefill.answers
        or prefill.silence > 5
        or (now.receiving and prefill.progress != earlier.progress and not prefill.sending)
        for prefill, earlier in prefills
    )
    return 0 if explained or now.progress != before.progress else before.starved + now.at - before.at
