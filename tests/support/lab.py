"""Sandbox hosts for the tests and the benchmarks: each is a copy of one that has the runtime."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sglrig.agent import layout
from sglrig.base.apt import install_packages
from sglrig.base.paths import HOSTS
from sglrig.deploy.prepare.preflight import checked
from sglrig.deploy.prepare.provision import build_runtimes, completion_mark, prepare_host
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release
from sglrig.plan import make_plan
from sglrig.plan.model import MAIN, SANDBOX, Plan
from sglrig_sandbox.machine import Sandbox

TEMPLATE = "lab-template"  # it stays, halted, for the next run
ADDRESSES = {"a": "10.77.0.1", "b": "10.77.0.2", "outside": "10.77.0.3"}


@dataclass(frozen=True)
class Host:
    name: str
    file: Path

    @property
    def sandbox(self) -> Sandbox:
        return Sandbox(self.name)

    @property
    def plan(self) -> Plan:
        return make_plan(str(self.file))

    def edit(self, **changes: Any) -> None:
        self.file.write_text(yaml.safe_dump(yaml.safe_load(self.file.read_text()) | changes))

    def sh(self, command: str, stdin: str = "") -> str:
        argv = ["ssh", *self.sandbox.ssh_options(), SANDBOX, command]
        return subprocess.check_output(argv, input=stdin, text=True, timeout=600)

    def shown(self, service: str, name: str) -> str:
        return self.sh(f"systemctl show --value --property={name} sglrig-{service}").strip()


def _host(name: str, folder: Path, **keys: Any) -> Host:
    host = Host(name, folder / f"{name}.yml")
    shutil.copy(HOSTS / "sandbox.yml", host.file)
    host.edit(**{"ssh": f"{SANDBOX}:{name}", "stand_in": True} | keys)
    return host


def _template() -> Path:
    with tempfile.TemporaryDirectory() as folder:
        host = _host(
            TEMPLATE, Path(folder), monitoring={"prometheus": True}, base_port=28000, router={"port": 28090}
        )
        plan, disk = host.plan, host.sandbox.folder
        built = [plan.base_runtime, plan.router.runtime]
        if not all((disk / completion_mark(one).lstrip("/")).exists() for one in built):
            try:
                with Connections(plan, boot=plan.addresses) as connections:
                    facts = checked(connections, Release.of(plan), warns=False)[MAIN]
                    prepare_host(connections.main, facts)
                    outdated = [
                        one for one in disk.glob("opt/sglrig/runtimes/[!.]*") if one.name not in built
                    ]
                    for runtime in outdated:
                        shutil.rmtree(runtime)
                    build_runtimes(connections.main, plan.on(MAIN), facts)
            finally:
                host.sandbox.halt()
    return disk


def lend_base_runtime(sandbox: Sandbox) -> None:
    """Gives a sandbox the template's base runtime, which would take two minutes to build again."""
    runtimes = layout.RUNTIMES.relative_to("/")
    (sandbox.folder / runtimes).mkdir(parents=True, exist_ok=True)
    base = _template() / runtimes / make_plan("sandbox").base_runtime
    subprocess.run(["cp", "-al", base, sandbox.folder / runtimes], check=True)


@contextmanager
def new_host(name: str, network: Path | None = None, **keys: Any) -> Iterator[Host]:
    """Yields a new sandbox host.

    With a network of its own it reaches no registry. `keys` change the host file `sandbox`. Its workers are
    stand-ins, unless the keys say otherwise.
    """
    template = _template()
    with tempfile.TemporaryDirectory() as folder:
        host = _host(name, Path(folder), **keys)
        sandbox = host.sandbox
        sandbox.down()
        try:
            (sandbox.folder / "opt").mkdir(parents=True)
            rest = [path for path in template.iterdir() if path.name != "opt"]
            subprocess.run(["cp", "-a", *rest, sandbox.folder], check=True)
            linked = [path for path in (template / "opt").iterdir() if path.name == "sglrig" or not network]
            subprocess.run(["cp", "-al", *linked, sandbox.folder / "opt"], check=True)
            if network:
                sandbox.isolate(network)
            sandbox.up()
            yield host
        finally:
            sandbox.down()


@contextmanager
def new_network(name: str) -> Iterator[dict[str, Path]]:
    """Yields three namespaces on one bridge, which is in `outside`. None reaches this machine's network."""
    install_packages([] if shutil.which("ip") else ["iproute2"])
    names = {end: f"sglrig-{name}-{end}" for end in ADDRESSES}

    def ip(end: str, words: str) -> None:
        subprocess.run(["ip", "-n", names[end], *words.split()], check=True)

    with ExitStack() as stack:
        for end, namespace in names.items():
            # A run that was killed may have left it.
            subprocess.run(["ip", "netns", "delete", namespace], capture_output=True)
            subprocess.run(["ip", "netns", "add", namespace], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace])
            ip(end, "link set lo up")
        ip("outside", "link add name eth0 type bridge")
        for end in ("a", "b"):
            ip(
                "outside",
                f"link add name to-{end} master eth0 up type veth peer name eth0 netns {names[end]}",
            )
        for end, address in ADDRESSES.items():
            ip(end, f"address add {address}/24 dev eth0")
            ip(end, "link set eth0 up")
        yield {end: Path("/run/netns", namespace) for end, namespace in names.items()}
