"""One run of the canary: looks at each worker, asks the router, and names or restarts what is wrong."""

import json
import time
from contextlib import suppress
from dataclasses import asdict

from sglrig_onhost import firewall, members, pulse
from sglrig_onhost.host import CANARY, NO_ANSWER, Json, api_key, deploying, replace, shown, systemctl
from sglrig_onhost.pulse import Pulse
from sglrig_onhost.questions import ANSWER_SECONDS, Router

FORMAT = 1
BLAME_SECONDS = 3600  # long enough for the weights to load again
BEHAVIOUR_EVERY = 300  # seconds; a minute while it fails


def main(described: str) -> int:
    settings = json.loads(described)
    last = json.loads(CANARY.read_text()) if CANARY.exists() else {}
    last = last if last.get("format") == FORMAT else {}  # another release's
    workers = settings["workers"]
    before = {name: Pulse(**fields) for name, fields in last.get("pulses", {}).items()}
    now = {one["name"]: pulse.take(one["url"], one["unit"], before.get(one["name"])) for one in workers}
    report: Json = {"format": FORMAT, "time": time.time(), "restarts": last.get("restarts", {})}
    report["problems"] = _stuck(workers, now, before)
    report["open"] = [one["name"] for one in workers if now[one["name"]].run and not _shut(one)]
    report["blamed"] = {
        name: at for name, at in last.get("blamed", {}).items() if report["time"] - at < BLAME_SECONDS
    }
    if settings["restart"]:
        _restart(report, workers)
    if settings["router"]:
        _ask(report, last, settings, now, before)
    for problem in report["problems"]:
        if problem["kind"] not in [old["kind"] for old in last.get("problems", ())]:
            print(f"{problem['service']}: {problem['detail']}")
    replace(CANARY, json.dumps(report | {"pulses": {name: asdict(one) for name, one in now.items()}}))
    return 0


def _stuck(workers: list[Json], now: dict[str, Pulse], before: dict[str, Pulse]) -> list[Json]:
    prefills = [(now[one["name"]], before.get(one["name"])) for one in workers if one["role"] == "prefill"]
    problems = []
    for name, current in now.items():
        current.starved = pulse.starvation(current, before.get(name), prefills)
        if why := pulse.frozen(current, before.get(name)):
            problems.append({"kind": "frozen", "service": name, "detail": f"it is frozen: {why}"})
        elif current.starved >= pulse.STARVED_SECONDS:
            detail = f"its KV transfer hangs or fails: nothing has arrived for {current.starved:.0f} s"
            problems.append({"kind": "transfer", "service": name, "detail": detail})
    return problems


def _shut(worker: Json) -> bool:
    """A reload of the host's firewall flushes every table."""
    return firewall.is_closed(worker["name"]) or firewall.close(worker["name"], worker["firewall"])


def _restart(report: Json, workers: list[Json]) -> None:
    """Either end may hold a transfer up. If a new decode worker starves too, it is the prefill's turn."""
    for problem in report["problems"]:
        chosen = [one for one in workers if one["name"] == problem["service"] and one["unit"]]
        if problem["kind"] == "transfer":
            prefills = [one for one in workers if one["role"] == "prefill" and one["unit"]]
            again = report["blamed"].pop(problem["service"], None)
            chosen = prefills if prefills and (again or not chosen) else chosen
            report["blamed"] |= {} if again else {problem["service"]: report["time"]}
        for worker in chosen:
            print(f"Restarting {worker['name']}, because of {problem['service']}: {problem['detail']}")
            systemctl("kill", "--signal=KILL", worker["unit"])  # it would never finish draining
            report["restarts"][worker["name"]] = report["restarts"].get(worker["name"], 0) + 1


def _ask(report: Json, last: Json, settings: Json, now: dict[str, Pulse], before: dict[str, Pulse]) -> None:
    route = settings["router"]
    # A deploy that was cut short may have left a worker out. A new router finds its workers by itself.
    if not deploying() and _settled(route["unit"]):
        with suppress(*NO_ANSWER):
            members.admit(route["smg"], settings["workers"])
    router = Router(route["url"], route["model"], api_key() if route["needs_key"] else "")
    started, busy = time.monotonic(), False
    try:
        fault = router.answer_fault()
    except TimeoutError:
        working = (
            one.progress != before.get(name, one).progress or one.silence > 5 for name, one in now.items()
        )
        busy = not report["problems"] and any(working)
        fault = None if busy else f"no answer within {ANSWER_SECONDS} s"
    restarted = any(one.run != before.get(name, one).run for name, one in now.items())
    report |= {"seconds": time.monotonic() - started, "busy": busy}
    report["asked"] = 0 if restarted else last.get("asked", 0)
    report["checks"] = ({} if restarted else last.get("checks", {})) | {"answer": fault}
    if not (fault or busy):
        pause = 60 if any(report["checks"].values()) else BEHAVIOUR_EVERY
        due = not 0 <= report["time"] - report["asked"] < pause
        if due and (route["thinks"] or route["calls_tools"]):
            found = router.behaviour_faults(route["thinks"], route["calls_tools"])
            report |= {"checks": report["checks"] | found, "asked": report["time"]}
    report["problems"] += [
        {"kind": name, "service": "router", "detail": why} for name, why in report["checks"].items() if why
    ]


def _settled(unit: str) -> bool:
    state = shown(unit, "ActiveState", "ActiveEnterTimestampMonotonic")
    age = time.monotonic() - int(state["ActiveEnterTimestampMonotonic"]) / 1e6
    return state["ActiveState"] == "active" and age > 10
