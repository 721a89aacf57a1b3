"""A unit's ExecStartPost: the unit is active only once this has seen its service answer.

For a worker it runs as root, follows the start, and ends one that has stopped making progress, or
that the network can reach.
"""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

from sglrig.agent import listeners
from sglrig.agent.hooks import firewall
from sglrig.agent.hooks.stages import COMPILERS, IDLE_SECONDS, STALLED, Startup
from sglrig.agent.system import answers, process_stats, read

_SAMPLE_SECONDS = 10


def main(url: str, ranks: str = "", name: str = "") -> int:
    limit = os.environ.get("SGLRIG_STALL_SECONDS", "")
    patience = int(limit) / IDLE_SECONDS if limit.isdecimal() else 1
    sampled = time.monotonic()
    start = Startup(int(ranks or 0), sampled)
    # systemd waits for this to end even after the service has died.
    while "MAINPID" in os.environ and Path("/proc", os.environ["MAINPID"]).exists():
        if answers(url):
            ports = listeners.of_processes(_own_processes()) if name else []
            if ports and not firewall.is_closed(name):
                return _end(open_to_the_network(name, ports))
            return 0
        if ranks and patience and time.monotonic() - sampled > _SAMPLE_SECONDS:
            _sample(start, sampled := time.monotonic())
            if why := start.stall(sampled, patience):
                return _end(f"{STALLED} at {start.stage!r}: {why}")
        time.sleep(0.25)
    return 1


def open_to_the_network(name: str, ports: list[int]) -> str:
    return (
        f"{name} listens beyond loopback, on port {', '.join(map(str, ports))}, and no firewall closes that. "
        "Bind it to loopback: for NIXL, set UCX_NET_DEVICES: lo under env"
    )


def _end(why: str) -> int:
    print(why, flush=True)
    os.kill(int(os.environ["MAINPID"]), signal.SIGKILL)  # it may not answer SIGTERM
    time.sleep(1)  # lets the journal learn which run that line came from
    return 1


def _own_processes() -> dict[str, list[str]]:
    return process_stats("".join(re.findall(r"^0::(.*)", read("/proc/self/cgroup"), re.MULTILINE)))


def _sample(start: Startup, now: float) -> None:
    stats = _own_processes()
    stats.pop(str(os.getpid()), None)
    this_run = f"_SYSTEMD_INVOCATION_ID={os.environ['INVOCATION_ID']}"
    log = subprocess.run(
        ["journalctl", "--all", "--output=cat", this_run], capture_output=True, errors="replace"
    )
    lines = [line for line in log.stdout.splitlines() if '"GET /' not in line]  # those are health checks
    start.see("\n".join(lines), any(read(f"/proc/{pid}/comm").strip() in COMPILERS for pid in stats), now)
    ticks = sum(int(fields[11]) + int(fields[12]) for fields in stats.values())
    counters = "".join(read(f"/proc/{pid}/io") for pid in stats)
    read_bytes = sum(map(int, re.findall(r"^(?:rchar|read_bytes): (\d+)", counters, re.MULTILINE)))
    faulted = sum(int(fields[9]) for fields in stats.values()) * os.sysconf("SC_PAGESIZE")  # mapped weights
    start.use(ticks / os.sysconf("SC_CLK_TCK"), read_bytes + faulted, now)
