"""A plan's systemd units, as text."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sglrig.agent import layout, unit_files
from sglrig.agent.canary.run import CanarySettings, CanaryWorker, Route
from sglrig.agent.hooks.firewall import Rule
from sglrig.agent.messages import ListedWorker
from sglrig.agent.protocol import encode
from sglrig.base.paths import ASSETS
from sglrig.plan import Plan, Service
from sglrig.plan.model import LOOPBACK, MAIN
from sglrig.plan.ports import BLOCK, Block
from sglrig.plan.services import DRAIN_SECONDS
from sglrig.plan.units import hardening, launch, monitoring

Command = tuple[str, Sequence[str]]  # a key with systemd's prefixes (- may fail, + as root), and the words

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\t": "\\t"})
_HOME = layout.HOME / "services"


def quoted(word: str) -> str:
    """Quotes one word so that systemd reads it back unchanged."""
    return f'"{word.translate(_ESCAPES)}"'


def command_line(argv: list[str]) -> str:
    """Quotes a command, with each flag on a line of its own. Only in a command does systemd expand $."""
    words = (
        (" \\\n    " if word.startswith("--") else " ") + quoted(word).replace("$", "$$") for word in argv
    )
    return "".join(words).lstrip()


def agent_command(plan: Plan, module: str, *arguments: str, runtime: str = "") -> list[str]:
    """Returns the command that runs one of the agent's modules on a host, by default in SGLang's runtime."""
    folder = layout.RUNTIMES / (runtime or plan.runtime)
    return launch.agent_command(folder, layout.FILES / plan.onhost, module, *arguments)


def render_units(plan: Plan, machine: str = MAIN) -> dict[str, str]:
    """Returns the text of each of a machine's units, by name. A service's names only its part of the plan."""
    units = {service.unit: _service(plan, service) for service in plan.on(machine).services}
    units |= {f"sglrig-{name}.service": text for name, text in _monitors(plan, machine).items()}
    units[layout.CANARY_TIMER] = _render("timer.j2")
    if machine == MAIN and (proxy := plan.router.proxy):
        units[layout.ROUTER_SOCKET] = _render("socket.j2", addresses=proxy.listens_on)
    return units | {
        layout.CANARY_UNIT: _render(
            "canary.j2", command=agent_command(plan, "canary.run", _canary(plan, machine))
        ),
        layout.TARGET: _render("target.j2", units=sorted(units)),
    }


def units_as_text(plan: Plan) -> str:
    """Returns every machine's units, each under its path, as `systemctl cat` shows them."""
    return "\n".join(
        f"# {f'{machine}:' * bool(machine)}{layout.UNITS / name}\n{unit_files.without_values(text)}"
        for machine in plan.machines
        for name, text in render_units(plan, machine).items()
    ).rstrip("\n")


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
    name: str,
    runtime: str,
    commands: Sequence[Command],
    environment: Mapping[str, str],
    private: Collection[str] = (),
    **more: Any,
) -> str:
    """Returns a service's text. `private` names the variables whose values only root may read."""
    values = {"model": "", "environment_file": "", "start_seconds": 900, "paths": [], "socket": ""} | more
    is_router = name == "router"
    sandbox = [*hardening.DIRECTIVES, *[hardening.NO_SECRETS] * (not is_router)]
    public = _render(
        "service.j2",
        name=name,
        user=layout.ROUTER_USER if is_router else layout.USER,
        groups=layout.USER * is_router,  # its state lies in that user's home
        runtime=layout.RUNTIMES / runtime,
        environment={one: value for one, value in environment.items() if one not in private},
        private_file=private and unit_files.variables_file(f"sglrig-{name}.service"),
        commands=commands,
        stop_seconds=DRAIN_SECONDS + 20,
        sandbox=sandbox + hardening.bind_directives(more.get("mounts", ()), quoted),
        **values,
    )
    return unit_files.joined(
        public, unit_files.as_environment_file({one: environment[one] for one in private})
    )


def _service(whole: Plan, service: Service) -> str:
    plan = whole.of(service)
    # Its hooks run in its own runtime too, so another service's new runtime leaves this text alone.
    runtime_id = plan.runtime_of(service)
    runtime = layout.RUNTIMES / runtime_id
    hook = partial(agent_command, plan, runtime=runtime_id)
    command = launch.with_paths(
        launch.command(service, runtime, layout.FILES / plan.onhost), hardening.mounted_inputs(plan, service)
    )
    environment = hardening.unit_environment(service, runtime)
    # Every user can read this digest, and could guess a short password from it.
    public = {name: "" if name in service.private_env else value for name, value in environment.items()}
    version = hashlib.sha256(repr((command, public)).encode()).hexdigest()[:12]
    commands: list[Command] = [
        ("ExecStartPre=-", hook("hooks.backoff", "starting", version)),
        ("ExecStart=", command),
        ("ExecStopPost=-", hook("hooks.backoff", "stopped", version)),
    ]
    ready = hook("hooks.ready", f"{service.url}/health")
    if service.role == "router":  # it learns the model's name once, so a new name must restart it too
        commands += [("ExecStartPre=-+", hook("hooks.started_from")), ("ExecStartPost=", ready)]
        socket = layout.ROUTER_SOCKET if service.proxy else ""
        return _daemon(
            "router",
            runtime_id,
            commands,
            environment,
            service.private_env,
            model=plan.model.name,
            socket=socket,
        )
    if service.gpus:
        # After a boot the first CUDA program makes the device nodes, which NoNewPrivileges forbids.
        # As root, nvidia-smi makes those of the cards, and nvidia-modprobe those of unified memory.
        commands.append(("ExecStartPre=-+", ["timeout", "120", "nvidia-smi", "-L"]))
        commands.append(("ExecStartPre=-+", ["timeout", "120", "nvidia-modprobe", "-u", "-c=0"]))
    # The file is root's, since the commands that run as root get its variables too.
    jobs_file = "" if "MAX_JOBS" in environment else f"/run/sglrig-{service.name}.env"
    if jobs_file:
        commands.append(("ExecStartPre=-+", hook("hooks.compile_jobs", jobs_file)))
    commands += _firewall(whole, service.name, _block(service))
    commands.append(("ExecStartPost=+", [*ready, str(max(1, len(service.gpus))), service.name]))
    return _daemon(
        service.name,
        runtime_id,
        commands,
        environment,
        service.private_env,
        model=plan.model.name,
        environment_file=jobs_file,
        start_seconds="infinity",  # the hook ends a start that makes no progress
        paths=hardening.paths_in_use(plan, service),
        mounts=hardening.mounts(plan, service),
    )


def _block(worker: Service) -> str:
    return f"{worker.port}-{worker.port + BLOCK - 1}"


def _rule(plan: Plan, ports: str) -> Rule:
    return Rule(ports, sorted(set(plan.machines.values()) - {LOOPBACK}), layout.USER)


def _firewall(plan: Plan, name: str, ports: str) -> list[Command]:
    """On one machine a worker stays on loopback, so it can start without nftables."""
    rule = _rule(plan, ports)
    close = agent_command(plan, "hooks.firewall", "close", name, encode(rule))
    return [
        ("ExecStartPre=+" if rule.peers else "ExecStartPre=-+", close),
        ("ExecStopPost=-+", agent_command(plan, "hooks.firewall", "open", name)),
    ]


def as_the_router_lists(worker: Service) -> ListedWorker:
    return ListedWorker(worker.name, worker.role, worker.url, Block(worker.port).bootstrap)


def _canary(plan: Plan, machine: str) -> str:
    assert plan.watch
    workers = [
        CanaryWorker(
            as_the_router_lists(one),
            one.unit if one.machine == machine else None,
            _rule(plan, _block(one)),
            plan.of(one).model.name,
        )
        for one in plan.workers
    ]
    route, *others = (
        Route(plan.url, plan.router.url, plan.exposed, model.name, model.thinks, model.calls_tools)
        for model in (part.model for part in plan.by_model())
    )
    return encode(CanarySettings(plan.watch.restart, workers, route if machine == MAIN else None, others))


def _monitors(plan: Plan, machine: str) -> dict[str, str]:
    watch, folder = plan.on(machine).watch, monitoring.host_folder(plan)
    assert watch
    port, address = str(watch.exporter_port), LOOPBACK if machine == MAIN else plan.machines[machine]
    closing = [] if machine == MAIN else _firewall(plan, "exporter", port)
    exporter = [*closing, ("ExecStart=", agent_command(plan, "canary.exporter", address, port))]
    units = {"exporter": _daemon("exporter", plan.runtime, exporter, {})}
    if watch.prometheus_port:
        argv = [
            "env",
            "prometheus",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={_HOME}/prometheus",
        ]
        argv += [
            f"--web.listen-address={LOOPBACK}:{watch.prometheus_port}",
            "--storage.tsdb.retention.size=5GB",
            "--web.cors.origin=none",  # by default any web page may read it
        ]
        ready = agent_command(plan, "hooks.ready", f"http://{LOOPBACK}:{watch.prometheus_port}/-/ready")
        units["prometheus"] = _daemon(
            "prometheus",
            plan.runtime,
            [("ExecStart=", argv), ("ExecStartPost=", ready)],
            {"PATH": f"{launch.SYSTEM_PATH}:{layout.UNPACKED}/usr/bin"},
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
            "GF_PLUGINS_PREINSTALL_DISABLED": "true",  # it would update its plugins under the read-only /usr
            "GF_ANALYTICS_REPORTING_ENABLED": "false",
        }
        argv = ["/usr/share/grafana/bin/grafana", "server", "--homepath=/usr/share/grafana"]
        ready = agent_command(plan, "hooks.ready", f"http://{LOOPBACK}:{watch.grafana_port}/api/health")
        units["grafana"] = _daemon(
            "grafana", plan.runtime, [("ExecStart=", argv), ("ExecStartPost=", ready)], settings
        )
    return units
