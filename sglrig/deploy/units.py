"""A plan's systemd units, as text."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sglrig import monitoring
from sglrig.host import hardening, layout
from sglrig.paths import ASSETS
from sglrig.plan import Plan, Service
from sglrig.plan.model import LOOPBACK, MAIN
from sglrig.plan.ports import BLOCK, Block
from sglrig.plan.services import DRAIN_SECONDS
from sglrig.runtime import launch

Command = tuple[str, Sequence[str]]  # a key with systemd's prefixes (- may fail, + as root), and the words

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\t": "\\t"})
_HOME = layout.HOME / "services"


def quoted(word: str) -> str:
    """One word, which systemd reads back unchanged."""
    return f'"{word.translate(_ESCAPES)}"'


def command_line(argv: list[str]) -> str:
    """Only in a command does systemd expand $. Each flag starts a line, for whoever reads the unit."""
    words = (
        (" \\\n    " if word.startswith("--") else " ") + quoted(word).replace("$", "$$") for word in argv
    )
    return "".join(words).lstrip()


def helper(plan: Plan, module: str, *arguments: str) -> list[str]:
    """The command that runs a module of onhost/ on a host."""
    return launch.onhost(layout.RUNTIMES / plan.runtime, layout.FILES / plan.onhost, module, *arguments)


def described(workers: Iterable[Service]) -> list[dict[str, Any]]:
    """As the helpers take them."""
    return [
        {"name": one.name, "role": one.role, "url": one.url, "bootstrap_port": Block(one.port).bootstrap}
        for one in workers
    ]


def render_units(plan: Plan, machine: str = MAIN) -> dict[str, str]:
    """A unit holds its runtime and its part of the plan, and restarts only when its text changes."""
    units = {service.unit: _service(plan, service) for service in plan.on(machine).services}
    units |= {f"sglrig-{name}.service": text for name, text in _monitors(plan, machine).items()}
    units[layout.CANARY_TIMER] = _render("timer.j2")
    return units | {
        layout.CANARY_UNIT: _render("canary.j2", command=helper(plan, "canary", _canary(plan, machine))),
        layout.TARGET: _render("target.j2", units=sorted(units)),
    }


def _render(template: str, **values: object) -> str:
    templates = Environment(
        loader=FileSystemLoader(ASSETS / "systemd"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"quoted": quoted, "command_line": command_line}
    return templates.get_template(template).render(mark=layout.MARK, target=layout.TARGET, **values)


def _daemon(
    plan: Plan,
    name: str,
    commands: Sequence[Command],
    environment: Mapping[str, str],
    model: str = "",
    environment_file: str = "",
    mounts: Iterable[tuple[str, str]] = (),
) -> str:
    sandbox = [*hardening.DIRECTIVES, *[hardening.NO_SECRETS] * (name != "router")]
    sandbox += hardening.bind_directives(mounts, quoted)
    return _render(
        "service.j2",
        name=name,
        model=model,
        user=layout.USER,
        runtime=layout.RUNTIMES / plan.runtime,
        environment=environment,
        commands=commands,
        stop_seconds=DRAIN_SECONDS + 20,
        environment_file=environment_file,
        sandbox=sandbox,
    )


def _service(plan: Plan, service: Service) -> str:
    # Its helpers run in its own runtime too, so another service's new runtime leaves this text alone.
    plan = plan.in_runtime(plan.runtime_of(service))
    runtime, is_router = layout.RUNTIMES / plan.runtime, service.role == "router"
    command = launch.with_paths(
        launch.command(service, runtime, layout.FILES / plan.onhost), hardening.mounted_inputs(plan, service)
    )
    environment = hardening.unit_environment(service, runtime)
    version = hashlib.sha256(repr((command, environment)).encode()).hexdigest()[:12]
    commands: list[Command] = [("ExecStartPre=-", helper(plan, "backoff", "starting", version))]
    if service.gpus:
        # After a boot the first CUDA program makes the device nodes, which NoNewPrivileges forbids.
        # As root, nvidia-smi makes those of the cards, and nvidia-modprobe those of unified memory.
        commands.append(("ExecStartPre=-+", ["env", "nvidia-smi", "-L"]))
        commands.append(("ExecStartPre=-+", ["env", "nvidia-modprobe", "-u", "-c=0"]))
    # The file is root's, since the commands that run as root get its variables too.
    jobs_file = "" if is_router or "MAX_JOBS" in environment else f"/run/sglrig-{service.name}.env"
    if jobs_file:
        commands.append(("ExecStartPre=-+", helper(plan, "compile_jobs", "start", jobs_file)))
    if not is_router:
        commands += _firewall(plan, service.name, _block(service))
    commands += [
        ("ExecStart=", command),
        ("ExecStartPost=", helper(plan, "ready", f"{service.url}/health")),
        ("ExecStopPost=-", helper(plan, "backoff", "stopped", version)),
    ]
    # The router learns the model's name once, so a new name must restart it too.
    mounts = [] if is_router else hardening.mounts(plan, service)
    return _daemon(plan, service.name, commands, environment, plan.model.name, jobs_file, mounts)


def _block(worker: Service) -> str:
    return f"{worker.port}-{worker.port + BLOCK - 1}"


def _rule(plan: Plan, ports: str) -> dict[str, object]:
    peers = sorted(set(plan.machines.values()) - {LOOPBACK})
    return {"ports": ports, "peers": peers} | (
        {"user": layout.USER, "door": plan.router.port} if peers else {}
    )


def _firewall(plan: Plan, name: str, ports: str) -> list[Command]:
    return [
        ("ExecStartPre=-+", helper(plan, "firewall", "close", name, json.dumps(_rule(plan, ports)))),
        ("ExecStopPost=-+", helper(plan, "firewall", "open", name)),
    ]


def _canary(plan: Plan, machine: str) -> str:
    assert plan.watch
    workers = [
        entry | {"unit": one.unit if one.machine == machine else None, "firewall": _rule(plan, _block(one))}
        for entry, one in zip(described(plan.workers), plan.workers, strict=True)
    ]
    router = {"url": plan.url, "smg": plan.router.url, "unit": plan.router.unit, "needs_key": plan.exposed}
    router |= {"model": plan.model.name, "thinks": plan.model.thinks, "calls_tools": plan.model.calls_tools}
    return json.dumps(
        {"restart": plan.watch.restart, "workers": workers, "router": router if machine == MAIN else None}
    )


def _monitors(plan: Plan, machine: str) -> dict[str, str]:
    watch, folder = plan.on(machine).watch, monitoring.host_folder(plan)
    assert watch
    port, address = str(watch.exporter_port), LOOPBACK if machine == MAIN else plan.machines[machine]
    closing = [] if machine == MAIN else _firewall(plan, "exporter", port)
    exporter = [*closing, ("ExecStart=", helper(plan, "exporter", address, port))]
    units = {"exporter": _daemon(plan, "exporter", exporter, {})}
    if watch.prometheus_port:
        argv = [
            "prometheus",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={_HOME}/prometheus",
        ]
        argv += [
            f"--web.listen-address={LOOPBACK}:{watch.prometheus_port}",
            "--storage.tsdb.retention.size=5GB",
        ]
        ready = helper(plan, "ready", f"http://{LOOPBACK}:{watch.prometheus_port}/-/ready")
        units["prometheus"] = _daemon(
            plan, "prometheus", [("ExecStart=", argv), ("ExecStartPost=", ready)], {}
        )
    if watch.grafana_port:
        settings = {
            "GF_SERVER_HTTP_ADDR": LOOPBACK,
            "GF_SERVER_HTTP_PORT": str(watch.grafana_port),
            "GF_PATHS_PROVISIONING": str(folder),
            **{f"GF_PATHS_{kind.upper()}": f"{_HOME}/grafana/{kind}" for kind in ("data", "logs", "plugins")},
            # It shows what Prometheus shows to anyone on this host, and has no admin with a known password.
            "GF_AUTH_ANONYMOUS_ENABLED": "true",
            "GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION": "true",
            "GF_ANALYTICS_REPORTING_ENABLED": "false",
        }
        argv = ["/usr/share/grafana/bin/grafana", "server", "--homepath=/usr/share/grafana"]
        ready = helper(plan, "ready", f"http://{LOOPBACK}:{watch.grafana_port}/api/health")
        units["grafana"] = _daemon(
            plan, "grafana", [("ExecStart=", argv), ("ExecStartPost=", ready)], settings
        )
    return units
