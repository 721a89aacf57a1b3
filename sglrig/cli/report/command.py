"""Gathers a report's files from this machine and from the host, and writes the archive."""

import io
import json
import os
import platform
import tarfile
import time
import zipfile
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from sglrig.agent import layout
from sglrig.agent.probe import machine as probe
from sglrig.agent.stored import write_file
from sglrig.base.console import say, step, warn
from sglrig.base.errors import Refused, SglrigError
from sglrig.base.paths import data_dir
from sglrig.base.version import version
from sglrig.cli.report.redaction import redact
from sglrig.cli.report.settings import Withheld
from sglrig.deploy.run import log_folder
from sglrig.host.preflight import resources, weights
from sglrig.host.preflight.survey import survey
from sglrig.host.records import Records
from sglrig.host.remote.agent import Agent, question
from sglrig.host.remote.connections import Connections
from sglrig.host.state import read_state
from sglrig.measure.bench.results import SyntheticRun
from sglrig.plan import make_plan, plan_if_it_can
from sglrig.plan.model import LOCAL, HostRef, Machine, Model, Plan
from sglrig.plan.secrets import is_secret
from sglrig.plan.show import as_document

FOLDER = "sglrig-report"
LOG_LINES = 3000
_COMMANDS = (
    "uname -a",
    "cat /etc/os-release",
    "systemctl --version",
    "c++ --version",
    "nvidia-smi",
    "nvidia-smi topo -m",
    f"ls -d {layout.RUNTIMES}/*/lib/*/site-packages/*.dist-info",
)


class _Report:
    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.secrets = [value.strip() for name, value in os.environ.items() if is_secret(name)]
        self.withheld = Withheld()
        self.missing: list[str] = []

    def add(self, name: str, document: object) -> None:
        self.texts[name] = json.dumps(self.withheld.masked(document), indent=1, default=str) + "\n"


def write_report(host: HostRef, file: Path) -> None:
    """Writes the archive. A host that cannot be reached still gets a report, which says what it lacks."""
    _refuse_to_lose(file)
    report = _Report()
    with Connections(host) as connections:
        planned, live = plan_if_it_can(host), _served(connections)
        plan = live or planned or make_plan(str(Path(host.file).absolute()), host.ssh)  # which refuses
        report.missing += [] if planned else [f"the plan of {host.file}, which is refused"]
        _from_this_machine(planned or plan, report)
        for number, machine in enumerate(plan.machines):
            try:
                with step(f"Read {machine.ssh}"):
                    _from_a_host(connections, machine, f"host-{number}", report)
            except SglrigError as error:
                report.missing.append(f"the facts and journals of {machine.ssh}: {error.problems[0].message}")
    report.texts["missing.txt"] = "".join(f"{line}\n" for line in report.missing)
    _write(file, redact(report.texts, [*report.secrets, *report.withheld.values]))
    for line in report.missing:
        warn(f"the report lacks {line}")
    say(f"Wrote {file}. All that may be a secret is taken out. It still holds addresses, paths and logs.")


def _served(connections: Connections) -> Plan | None:
    with suppress(SglrigError):
        if release := read_state(connections).release:
            return release.plan_for(connections.host)
    return None


def _refuse_to_lose(file: Path) -> None:
    if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise Refused(f"cannot write {file}", "name a .tar.gz or .zip file, in a folder that you can write")
    if file.exists() and not (file.is_file() and (not file.stat().st_size or _is_a_report(file))):
        raise Refused(f"{file} exists, and is not an earlier report", "name another file")


def _is_a_report(file: Path) -> bool:
    if zipfile.is_zipfile(file):
        return zipfile.Path(file, f"{FOLDER}/plan.json").exists()
    try:
        with tarfile.open(file) as archive:
            return getattr(archive.next(), "name", "").startswith(f"{FOLDER}/")
    except (tarfile.TarError, EOFError):
        return False


def _from_this_machine(plan: Plan, report: _Report) -> None:
    report.add("plan.json", as_document(plan))
    tools = {"sglrig": version()} | {name: metadata.version(name) for name in ("ansible-core", "uv")}
    own = {"sglang": plan.sglang, "runtime": plan.workers[0].runtime, "python": platform.python_version()}
    report.add("versions.json", tools | own)
    for number, model in enumerate(plan.models):
        _saved_results(plan, model, f"model-{number}/" if number else "", report)
    for log in sorted(log_folder(plan).glob("*.log")) if plan.ssh == LOCAL else ():
        lines = log.read_text(errors="replace").splitlines(keepends=True)
        report.texts[f"run/{log.name}"] = "".join(lines[-LOG_LINES:])


def _saved_results(plan: Plan, model: Model, folder: str, report: _Report) -> None:
    bench = SyntheticRun.last(data_dir() / "bench", plan.host, model.name)
    results = {name: Records.of_model(plan, model).load(name) for name in ("resolve", "capacity", "verify")}
    whose = f"{model.name} in {plan.file}" if plan.models[1:] else plan.file
    for name, document in (results | {"bench": bench.model_dump() if bench else {}}).items():
        if document:
            report.add(f"{folder}{name}.json", document)
        elif name in ("verify", "bench"):
            report.missing.append(f"a result of `sglrig {name}`: this machine has none for {whose}")


def _from_a_host(connections: Connections, machine: Machine, folder: str, report: _Report) -> None:
    connection = connections[machine.name]
    files = Agent(connection).call(
        probe.files, list(map(str, (layout.API_KEY, layout.HUB_TOKEN, layout.STATE)))
    )
    if state := files.pop(str(layout.STATE), ""):
        try:
            report.add(f"{folder}/state.json", json.loads(state))
        except ValueError as error:  # its secrets could not be told from the rest
            report.missing.append(f"{layout.STATE} of {machine.ssh}, which is damaged: {error}")
    report.secrets += map(str.strip, files.values())
    env = machine.workers[0].env if machine.workers else {}
    tables = env.get("SGLRIG_KERNELS_HOME") or Path(
        env.get("XDG_CACHE_HOME") or layout.HOME / ".cache", "sglrig-kernels"
    )
    asked = question(probe.units, machine.replaces) | question(probe.canary)
    asked |= question(probe.matching, str(tables), "table-*.json")
    facts = survey(
        connection,
        machine,
        layout.USER,
        **asked,
        **resources.questions(machine),
        **weights.questions(machine),
    )
    answered = {name: value for name, value in asdict(facts).items() if value and name != "matching"}
    report.add(f"{folder}/facts.json", answered)
    report.texts |= {f"{folder}/tune/{Path(path).name}": text for path, text in facts.matching.items()}
    script = "; ".join(f"echo '$ {command}'; {command} 2>&1" for command in _COMMANDS)
    report.texts[f"{folder}/versions.txt"] = connection.run(["sh", "-c", script]).stdout
    jobs = [f"{name}-*" for name in ("build", "download", "compile", "tune", "test")]
    for name in [*(service.name for service in machine.services), "canary", "rollback", *jobs]:
        argv = [
            "journalctl",
            "--quiet",
            "--all",
            "--no-hostname",
            "--output=short-iso",
            f"--unit=sglrig-{name}",
        ]
        # In a release that logs health probes, they would push a worker's start out of its last lines.
        recent = f'"$@" --lines=200000 | grep -avE \'"GET /\\S* HTTP/1.1" 200\' | tail -n {LOG_LINES}'
        if journal := connection.run(["sh", "-c", recent, "-", *argv]).stdout:
            report.texts[f"{folder}/logs/{name.removesuffix('-*')}.log"] = journal


def _write(file: Path, texts: dict[str, str]) -> None:
    packed, members = (
        io.BytesIO(),
        {f"{FOLDER}/{name}": text.encode(errors="replace") for name, text in texts.items()},
    )
    if file.suffix.lower() == ".zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size, info.mtime = len(content), int(time.time())
                tar.addfile(info, io.BytesIO(content))
    write_file(file, packed.getvalue(), 0o600)
