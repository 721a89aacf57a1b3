"""One run of the canary: samples the workers, asks the router, restarts what is stuck, tells the owner."""

import json
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace

from sglrig.agent import layout, listeners, lock, registration
from sglrig.agent.canary import checks, incidents, odd_shares, transfers
from sglrig.agent.canary.crashes import crashes
from sglrig.agent.canary.freezes import SAMPLE_SECONDS, FreezeDetector
from sglrig.agent.canary.outages import outages
from sglrig.agent.canary.outbox import Outbox
from sglrig.agent.canary.report import OF_A_SERVICE, CanaryFinding, CanaryReport, last_report
from sglrig.agent.canary.settings import HEARTBEAT, NOTIFY, CanarySettings, CanaryWorker
from sglrig.agent.hooks import firewall
from sglrig.agent.protocol import decode, encode
from sglrig.agent.router.record import ODD
from sglrig.agent.stored import write_file
from sglrig.agent.system import NO_ANSWER, fetch, process_stats, shown, systemctl

_RECENT_SECONDS = 300  # longer than any run, so that no crash falls between two
_LONGEST_DOUBT, _COUNT_SECONDS = 25, 60
_ELSEWHERE = "The canary on its own machine will restart it."
_LEFT_ALONE = "canary.restart is false, so sglrig has not restarted it."


def main(described: str) -> None:
    CanaryRun(decode(CanarySettings, json.loads(described)), last_report() or CanaryReport()).carry_out()


class CanaryRun:
    def __init__(self, settings: CanarySettings, last: CanaryReport) -> None:
        self._settings, self._last = settings, last
        self._workers = {one.worker.name: one for one in settings.workers}
        watched = {name: (one.worker.url, one.unit) for name, one in self._workers.items()}
        self._detector = FreezeDetector(watched, last.history)
        self._report = CanaryReport(time.time(), restarts=last.restarts, history=self._detector.history)
        self._report.recent = [one for one in last.recent if time.time() - one.time < 2 * _RECENT_SECONDS]
        self._report.frozen_since = {
            url: at for url, at in last.frozen_since.items() if time.time() - at < _RECENT_SECONDS + 60
        }
        self._others: list[CanaryReport] = []  # of the other machines' canaries
        self._heard: list[CanaryFinding] = []  # from them

    def carry_out(self) -> None:
        report = self._report
        self._look()
        report.samples = self._detector.latest
        self._check_the_ports_and_transfers()
        if self._settings.routes:
            self._while_looking(self._ask)
        while (
            self._detector.is_in_doubt()
            and not self._names("frozen")
            and time.time() - report.time < _LONGEST_DOUBT
        ):
            time.sleep(SAMPLE_SECONDS)
            self._look()
        self._check_the_units()
        if self._settings.routes:
            self._hear_the_other_machines()
            self._note_the_outages()
            self._while_looking(self._warn_and_tell)
        known = {(one.kind, one.service) for one in (*self._last.problems, *self._last.warnings)}
        for one in (*report.problems, *report.warnings):
            if one.kind not in OF_A_SERVICE and (one.kind, one.service) not in known:
                print(f"{one.service}: {one.detail}")
        write_file(layout.CANARY, encode(report))

    def _while_looking(self, task: Callable[[], None]) -> None:
        """Runs the task and goes on sampling, since a question to a frozen worker can take minutes."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(task)
            while not wait([running], SAMPLE_SECONDS).done:
                self._look()
            running.result()

    def _look(self) -> None:
        report, detector = self._report, self._detector
        detector.sample()
        report.is_changing |= lock.is_changing()
        for name, why in detector.frozen().items():
            if name not in self._names("frozen"):
                sample = detector.latest[name]
                finding = CanaryFinding("frozen", name, f"it is frozen: {why}", run=sample.run)
                # The proxy needs this as soon as the requests on that worker fail, and so does `status`.
                report.frozen_since[self._workers[name].worker.url] = time.time() - sample.silence
                soon = replace(
                    self._last, problems=[*self._last.problems, finding], frozen_since=report.frozen_since
                )
                write_file(layout.CANARY, encode(soon))
                self._found(finding, [name] if self._settings.restart else [])
        self._withdraw_the_silent()

    def _withdraw_the_silent(self) -> None:
        """Takes out of smg each worker whose scheduler stands still. One in a long step stays if alone."""
        silent, latest = self._detector.silent(), self._detector.latest
        stepping = {
            self._workers[name].pool for name, one in latest.items() if one.answers and name not in silent
        }
        frozen = self._names("frozen")
        self._report.withdrawn = sorted(
            name
            for name in silent
            if (not self._settings.restart if name in frozen else self._workers[name].pool in stepping)
        )
        for route in self._settings.routes[:1]:
            for name in self._report.withdrawn:
                with suppress(*NO_ANSWER):
                    registration.remove(route.smg, self._workers[name].worker, registration.smg_key())

    def _check_the_ports_and_transfers(self) -> None:
        report = self._report
        for name, one in self._workers.items():
            if report.samples[name].run and _is_open(one):
                report.open.append(name)
                # It starts again only once they are closed.
                self._found(CanaryFinding("open", name, "nftables cannot close its ports"), [name])
        report.blamed = transfers.still_blamed(self._last, report)
        for model in dict.fromkeys(one.model for one in self._settings.workers):
            own = self._settings.serving(model)
            for finding in transfers.hung([one.worker for one in own], report.samples, self._last.samples):
                if finding.service not in self._names("frozen"):
                    self._found(
                        finding, transfers.culprits(finding, report, own) if self._settings.restart else []
                    )

    def _check_the_units(self) -> None:
        """Finds the services on this machine that have crashed, and the workers that someone has stopped."""
        units = {one.unit: name for name, one in self._workers.items() if one.unit}
        units |= {layout.ROUTER_UNIT: "router"} if self._settings.routes else {}
        known = {one.run for one in self._report.recent}
        for finding in crashes(units, _RECENT_SECONDS if self._last.time else 20, known):
            self._found(finding)
        for name, sample in self._detector.latest.items():
            if sample.state in ("inactive", "failed"):
                hint = "sglrig leaves a service that was stopped by hand. `sglrig start HOST` starts it."
                self._found(CanaryFinding("down", name, "its unit is stopped", hint))

    def _found(self, finding: CanaryFinding, culprits: Iterable[str] = ()) -> None:
        """Notes a finding about a service, and kills its culprits, which would never finish draining."""
        report, culprits = self._report, list(culprits)
        finding.time = time.time()
        finding.is_planned |= report.is_changing and finding.kind in ("crashed", "down")
        if culprits:
            finding.action = f"sglrig has killed {', '.join(culprits)}, which systemd is starting again."
        finding.action = finding.action or (_ELSEWHERE if self._settings.restart else _LEFT_ALONE)
        if (finding.kind, finding.service, finding.run) not in map(_identity, report.recent):
            report.recent.append(finding)
            if not finding.is_planned:
                print(f"{finding.service}: {finding.detail}")
        if not finding.is_planned:
            report.problems.append(finding)
        for name in culprits:
            print(f"Restarting {name}, because of {finding.service}")
            systemctl("kill", "--signal=KILL", str(self._workers[name].unit))
            report.restarts[name] = report.restarts.get(name, 0) + 1
            report.recent.append(
                replace(finding, service=name, run=self._detector.latest[name].run, is_planned=True)
            )

    def _names(self, *kinds: str) -> set[str]:
        return {one.service for one in (*self._report.problems, *self._heard) if one.kind in kinds}

    def _ask(self) -> None:
        report, routes = self._report, self._settings.routes
        # A deploy that was cut short may have left a worker out. A new router finds its workers by itself.
        if not report.is_changing and _settled(layout.ROUTER_UNIT):
            kept_out = {*report.withdrawn, *self._names("frozen")}
            wanted = [one.worker for name, one in self._workers.items() if name not in kept_out]
            with suppress(*NO_ANSWER):
                registration.add_missing(routes[0].smg, wanted, registration.smg_key())
        if routes[1:]:
            checks.ask_each(
                routes, {name: one.model for name, one in self._workers.items()}, report, self._last
            )
        else:
            checks.ask(routes[0], report, self._last)

    def _hear_the_other_machines(self) -> None:
        """Takes in what their canaries found, since only this one tells the owner."""
        report = self._report
        for url in dict.fromkeys(one.exporter for one in self._workers.values() if not one.unit):
            own = [name for name, one in self._workers.items() if one.exporter == url]
            try:
                other: CanaryReport = decode(CanaryReport, fetch(f"{url}/report"))
            except NO_ANSWER:
                for name in (one for one in own if not self._detector.latest[one].answers):
                    self._found(
                        CanaryFinding("down", name, "its machine does not answer", "sglrig cannot reach it.")
                    )
                continue
            self._others.append(other)
            new = [one for one in other.recent if _identity(one) not in map(_identity, report.recent)]
            report.recent += new
            self._heard += [one for one in (*other.problems, *new) if not one.is_planned]
            report.is_changing |= other.is_changing

    def _up(self) -> set[str]:
        """Returns the services that serve."""
        latest = self._detector.latest
        up = {name for name, one in latest.items() if one.answers and one.state in ("", "active")}
        up |= {"router"} if shown(layout.ROUTER_UNIT, "ActiveState")["ActiveState"] == "active" else set()
        return up - self._names("frozen", "transfer", "open", "down")

    def _note_the_outages(self) -> None:
        samples = self._detector.latest
        for other in self._others:
            samples |= {name: one[-1] for name, one in other.history.items() if one[-1].state}
        stuck = self._names("down") if self._settings.restart else self._names("down", "frozen", "transfer")
        self._report.outages = outages(self._settings.workers, samples, self._up(), stuck, time.time())

    def _warn_and_tell(self) -> None:
        self._note_the_warnings()
        urls, heartbeat = json.loads(os.environ.get(NOTIFY, "[]")), os.environ.get(HEARTBEAT)
        if not (urls or heartbeat):
            return
        report, outbox, notifier = self._report, Outbox.load(), self._settings.notifier
        findings, well, is_all_well = self._verdict()
        if report.is_changing:  # what is broken stays so, and nothing new counts
            findings = [
                one for one in findings if getattr(outbox.incidents.get(one.subject), "is_told", False)
            ]
            is_all_well = not findings
        host = self._settings.host
        outbox.add(incidents.advance(outbox.incidents, findings, well, host, time.time()), urls)
        outbox.save()
        outbox.send(notifier, urls, time.time())
        if heartbeat and is_all_well:
            outbox.beat(notifier, heartbeat, time.time())
        outbox.save()
        report.undelivered = [*outbox.faults, *filter(None, [heartbeat and outbox.heartbeat_fault])]
        for fault in set(report.undelivered) - set(self._last.undelivered):
            print(fault)

    def _note_the_warnings(self) -> None:
        report, last = self._report, self._last
        shares = [one for one in last.warnings if one.kind == "share"]
        report.usual_shares, report.counted = last.usual_shares, last.counted
        if not 0 <= report.time - last.counted < _COUNT_SECONDS and layout.RECORDS.exists():
            with suppress(OSError):  # the proxy reports a file that cannot be read
                shares, report.usual_shares = odd_shares.jumps(layout.RECORDS, last.usual_shares)
            report.counted = report.time
        disk = [one for one in last.warnings if one.kind == "disk"]
        with suppress(*NO_ANSWER):
            fault = fetch(self._settings.fault_url)
            disk = [CanaryFinding("disk", "router", fault, "Requests are still served.")] if fault else []
        report.warnings = [*shares, *disk]

    def _verdict(self) -> tuple[list[CanaryFinding], set[str], bool]:
        """Returns what to tell the owner of, the subjects that are well, and whether all is."""
        report, up = self._report, self._up()
        findings = [*report.problems, *self._heard]
        is_whole = up >= {*self._workers, "router"} and not self._names(*OF_A_SERVICE)
        failing = {one.subject for one in findings if one.kind not in OF_A_SERVICE}
        # A service that is out explains the checks that fail. One that is back must also answer.
        told = [one for one in findings if is_whole or one.kind in OF_A_SERVICE]
        well = set() if is_whole and report.checks.get("answer") else set(up)
        for service, own in (report.models or {"router": report}).items():
            well |= {f"{service} {check}" for check, fault in own.checks.items() if not fault}
        well |= {"router disk", *(f"{kind} share" for kind in ODD)}
        return [*told, *report.warnings], well, is_whole and not failing


def _identity(finding: CanaryFinding) -> tuple[str, str, str]:
    return finding.kind, finding.service, finding.run


def _is_open(watched: CanaryWorker) -> bool:
    """Closes the worker's ports again if need be: a reload of the host's firewall flushes every table."""
    name, rule = watched.worker.name, watched.rule
    if firewall.is_closed(name) or firewall.close(name, rule):
        return False
    ports = listeners.of_processes(process_stats(shown(str(watched.unit), "ControlGroup")["ControlGroup"]))
    return bool(rule.peers or ports)


def _settled(unit: str) -> bool:
    state = shown(unit, "ActiveState", "ActiveEnterTimestampMonotonic")
    age = time.monotonic() - int(state["ActiveEnterTimestampMonotonic"]) / 1e6
    return state["ActiveState"] == "active" and age > 10
