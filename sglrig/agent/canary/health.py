"""Samples a worker's health, and tells a frozen worker, and a starved one, from a busy one."""

import re
import time
from dataclasses import dataclass
from datetime import datetime
from urllib.error import HTTPError

from sglrig.agent.hooks.stages import COMPILERS
from sglrig.agent.system import NO_ANSWER, fetch, process_stats, read, shown

IDLE_SILENCE = 20  # seconds without a scheduler step, while it does no work
BUSY_SILENCE = 300  # and while it does: one prefill step can take minutes
COMPILE_SILENCE = 3600  # and while a compiler runs, which a restart would only begin again
DEAF_SECONDS = 45  # the HTTP server is a process of its own, and waits for no prefill
STARVED_SECONDS = 40
_FAILURES = re.compile(r"^sglang:num_transfer_failed_reqs_total\b.* (\S+)$", re.MULTILINE)
_MOMENTS = [f"{name}TimestampMonotonic" for name in ("ExecMainStart", "ActiveEnter", "ActiveExit")]
_WORKING = 0.2  # of a core


@dataclass
class HealthSample:
    at: float  # monotonic
    run: str = ""  # systemd's id of this start; empty on another machine, and unless the unit runs or drains
    state: str = ""  # of its unit
    cpu_seconds: float | None = None
    stopped: bool = False  # by a signal or a debugger
    compiles: bool = False
    answers: bool = False
    silence: float = 0  # since the scheduler's last step
    progress: float = 0  # grows with each step that computes
    sending: int = 0  # prefilled requests whose KV cache has not gone yet
    receiving: int = 0  # requests that wait for theirs
    failures: float = 0  # of transfers; a client that gives up counts too
    starved: float = 0  # seconds
    start_seconds: float = 0  # that its last start took
    out_since: float = 0  # the time at which it stopped serving
    ready_at: float = 0  # and at which it will again, if this start takes as long


def take(url: str, unit: str | None, before: HealthSample | None) -> HealthSample:
    sample = HealthSample(time.monotonic(), start_seconds=before.start_seconds if before else 0)
    if unit:
        _read_unit(sample, unit)
    try:
        report = fetch(f"{url}/v1/loads")
        if any((rank.get("disaggregation") or {}).get("mode") == "decode" for rank in report["loads"]):
            sample.failures = _failures(url)
    except NO_ANSWER as error:
        is_closed = isinstance(getattr(error, "reason", None), ConnectionRefusedError)
        if is_closed and sample.state == "deactivating" and not sample.stopped:
            sample.run = ""  # it has closed its port to drain
        sample.out_since = sample.out_since or (before and before.out_since) or time.time()
        if before and before.run == sample.run:
            sample.silence = sample.at - before.at + (0 if before.answers else before.silence)
        return sample
    sample.answers, now = True, datetime.fromisoformat(report["timestamp"]).timestamp()
    for rank in report["loads"]:
        queues = rank.get("disaggregation") or {}
        sample.silence = max(sample.silence, now - rank["timestamp"])
        sample.progress += rank["total_prefill_uncached_tokens"] + (rank["decode_moments"] or [0])[0]
        sample.sending += queues.get("prefill_inflight_queue_reqs", 0)
        sample.receiving += queues.get("decode_transfer_queue_reqs", 0)
    return sample


def _failures(url: str) -> float:
    try:
        return sum(map(float, _FAILURES.findall(fetch(f"{url}/metrics"))))
    except HTTPError:  # its metrics are off
        return 0


def _read_unit(sample: HealthSample, unit: str) -> None:
    state = shown(unit, "ActiveState", "InvocationID", "CPUUsageNSec", "ControlGroup", "Job", *_MOMENTS)
    began, ready, left = (int(state.get(name) or 0) / 1e6 for name in _MOMENTS)
    sample.state = (
        "activating" if state["ActiveState"] == "inactive" and state["Job"] else state["ActiveState"]
    )
    if sample.state == "active":
        sample.start_seconds = ready - began
    else:
        booted = time.time() - sample.at
        sample.out_since = booted + (left or began or sample.at)
        sample.ready_at = (
            sample.start_seconds and booted + (began if began > left else sample.at) + sample.start_seconds
        )
    if sample.state not in ("active", "deactivating"):
        return
    sample.run = state["InvocationID"]
    sample.cpu_seconds = int(state["CPUUsageNSec"]) / 1e9 if state["CPUUsageNSec"].isdigit() else None
    processes = process_stats(state["ControlGroup"])
    sample.stopped = any(fields[0] in "Tt" for fields in processes.values())
    sample.compiles = any(read(f"/proc/{pid}/comm").strip() in COMPILERS for pid in processes)


def frozen(now: HealthSample, before: HealthSample | None) -> str | None:
    """Says why a worker is frozen, if it is. It takes two samples, so a jump of the clock is no evidence."""
    if not (before and now.run and before.run == now.run and min(now.silence, before.silence) > 2):
        return None
    working = not now.stopped and (
        now.cpu_seconds is None
        or before.cpu_seconds is None
        or now.cpu_seconds - before.cpu_seconds > _WORKING * (now.at - before.at)
    )
    busy_limit = COMPILE_SILENCE if now.compiles or before.compiles else BUSY_SILENCE
    limit = IDLE_SILENCE if not working else busy_limit if now.answers else DEAF_SECONDS
    what = "its scheduler has made no step" if now.answers else "it has not answered"
    return f"{what} for {now.silence:.0f} s" if now.silence >= limit else None


def starvation(
    now: HealthSample, before: HealthSample | None, prefills: list[tuple[HealthSample, HealthSample | None]]
) -> float:
    """Returns how long a decode worker has waited for a KV cache, with no busy prefill worker to explain it.

    A transfer may hang. After one has, prefill gives that decode worker up, and each later one fails at once.
    """
    if not before or before.run != now.run:
        return 0
    explained = not prefills or any(
        not earlier
        or not prefill.answers
        or prefill.run != earlier.run
        or prefill.silence > 5
        or (now.receiving and prefill.progress != earlier.progress and not prefill.sending)
        for prefill, earlier in prefills
    )
    if explained or now.progress != before.progress:
        return 0
    # On another machine than the router's, a sample can fall between two requests. That proves nothing.
    asked = (now.receiving and before.receiving) or now.failures > before.failures
    return before.starved + (now.at - before.at if asked else 0)
