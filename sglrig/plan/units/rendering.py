"""A plan's systemd units, as text."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sglrig.agent import layout, unit_facts, unit_files
from sglrig.agent.canary.settings import HEARTBEAT, NOTIFY, CanarySettings, CanaryWorker, Route
from sglrig.agent.hooks.firewall import Rule
from sglrig.agent.messages import ListedWorker
from sglrig.agent.protocol import encode
from sglrig.agent.unit_facts import UnitFacts, digest
from sglrig.base.paths import ASSETS
from sglrig.plan.model import LOOPBACK, MAIN, Machine, Plan, Service, Worker
from sglrig.plan.ports import BLOCK, Block
from sglrig.plan.services import DRAIN_SECONDS
from sglrig.plan.units import hardening, launch, monitoring

Command = tuple[str, Sequence[str]]  # a key with systemd's prefixes (- may fail, + as root), and the words

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\t": "\\t"})
# A signal to a worker's children would cut the streams in flight.
_LIMITS = ("KillMode=mixed", "LimitMEMLOCK=infinity", "LimitNOFILE=1048576")
# The default signal would write a core dump, with the keys and the requests in it.
_WATCHDOG = ("WatchdogSec=30", "WatchdogSignal=SIGKILL")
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
    """Returns the command that runs one of the agent's modules on a host, by default in the base runtime."""
    folder = layout.RUNTIMES / (runtime or plan.base_runtime)
    return launch.agent_command(folder, layout.FILES / plan.agent, module, *arguments)


def render_units(machine: Machine) -> dict[str, str]:
    """Returns the text of each of a machine's units, by name. A service's names only its part of the plan."""
    plan = machine.plan
    units = {one.unit: _worker(plan, one) for one in machine.workers}
    units |= {f"sglrig-{name}.service": text for name, text in _monitoring(machine).items()}
    units[layout.CANARY_TIMER] = _render("timer.j2")
    if machine.name == MAIN:
        units[layout.ROUTER_UNIT] = _router(plan)
        units[layout.ROUTER_SOCKET] = _render("socket.j2", proxy=plan.router.proxy)
    return units | {
        layout.CANARY_UNIT: _canary(plan, machine.name),
        layout.TARGET: _render("target.j2", units=sorted(units)),
    }


def units_as_text(plan: Plan) -> str:
    """Returns every machine's units, each under its path, as `systemctl cat` shows them."""
    return "\n".join(
        f"# {machine.name and f'{machine.name}:'}{layout.UNITS / name}\n{unit_files.without_values(text)}"
        for machine in plan.machines
        for name, text in render_units(machine).items()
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
    facts: UnitFacts | None = None,
    **more: Any,
) -> str:
    """Returns a service's text. `private` names the variables whose values only root may read."""
    facts, is_router = facts or UnitFacts(), name == "router"
    values = {"environment_file": "", "start_seconds": 900, "paths": [], "socket": ""} | more
    user = layout.ROUTER_USER if is_router else layout.USER
    # The router's state lies in the other user's home.
    sandbox = [
        *hardening.DIRECTIVES,
        f"SupplementaryGroups={layout.USER}" if is_router else hardening.NO_SECRETS,
    ]
    sandbox += [
        *_LIMITS,
        *(_WATCHDOG if is_router else ()),
        *hardening.bind_directives(more.get("mounts", ()), quoted),
    ]
    public = {one: value for one, value in environment.items() if one not in private}
    # systemd applies all else when it reloads, or needs it only at the next start.
    fixed = {
        "runtime": runtime,
        "command": dict(commands)["ExecStart="],
        "model": facts.model,
        "sandbox": [user, *sandbox],
        "firewall": [words[-1] for _, words in commands if "hooks.firewall" in words and "close" in words],
    }
    facts = replace(facts, user=user, fixed={one: digest(value) for one, value in (public | fixed).items()})
    text = _render(
        "service.j2",
        name=name,
        model=facts.model,
        facts=encode(facts),
        user=user,
        runtime=layout.RUNTIMES / runtime,
        environment=public,
        private_file=private and unit_files.variables_file(f"sglrig-{name}.service"),
        commands=commands,
        stop_seconds=DRAIN_SECONDS + 20,
        sandbox=sandbox,
        **values,
    )
    return unit_files.joined(text, unit_files.as_environment_file({one: environment[one] for one in private}))


def _starting(plan: Plan, service: Service) -> list[Command]:
    """Its hooks run in its own runtime too, so another service's new runtime leaves its text alone."""
    command = launch.command(service, layout.RUNTIMES / service.runtime, layout.FILES / plan.agent)
    # Every user can read this digest, and could guess a short password from it.
    version = digest([command, hardening.public_environment(service), service.private_env])
    backoff = agent_command(plan, "hooks.backoff", runtime=service.runtime)
    return [
        ("ExecStartPre=-", [*backoff, "starting", version]),
        ("ExecStart=", command),
        ("ExecStopPost=-", [*backoff, "stopped", version]),
    ]


def _router(plan: Plan) -> str:
    router, hook = plan.router, partial(agent_command, plan, runtime=plan.router.runtime)
    commands = _starting(plan, router)
    commands.append(("ExecStartPre=-+", hook("hooks.started_from")))
    commands.append(("ExecStartPost=", hook("hooks.ready", f"{router.url}/health")))
    proxy = router.proxy
    facts = UnitFacts(
        model=proxy.model,
        router_url=router.url,
        sends_envelopes=proxy.envelope,
        holds_requests=proxy.hold_seconds > 0,
        tls_files=proxy.tls,
    )
    environment = hardening.unit_environment(router)
    return _daemon(
        "router",
        router.runtime,
        commands,
        environment,
        router.private_env,
        facts,
        socket=layout.ROUTER_SOCKET,
    )


def _worker(plan: Plan, worker: Worker) -> str:
    hook, seen = partial(agent_command, plan, runtime=worker.runtime), hardening.in_its_unit(plan, worker)
    commands, environment = _starting(plan, seen), hardening.unit_environment(worker)
    if worker.gpus:
        # After a boot the first CUDA program makes the device nodes, which NoNewPrivileges forbids.
        # As root, nvidia-smi makes those of the cards, and nvidia-modprobe those of unified memory.
        commands.append(("ExecStartPre=-+", ["timeout", "120", "nvidia-smi", "-L"]))
        commands.append(("ExecStartPre=-+", ["timeout", "120", "nvidia-modprobe", "-u", "-c=0"]))
    # The file is root's, since the commands that run as root get its variables too.
    jobs_file = "" if "MAX_JOBS" in environment else f"/run/sglrig-{worker.name}.env"
    if jobs_file:
        commands.append(("ExecStartPre=-+", hook("hooks.compile_jobs", jobs_file)))
    commands += _firewall(plan, worker.name, _block(worker))
    ready = hook("hooks.ready", worker.ready_url, str(max(1, len(worker.gpus))), worker.name)
    kv_format = unit_facts.kv_format(plan.sglang, "python" if worker.stand_in else "sglang", seen.flags)
    return _daemon(
        worker.name,
        worker.runtime,
        [*commands, ("ExecStartPost=+", ready)],
        environment,
        worker.private_env,
        UnitFacts(
            worker=as_the_router_lists(worker),
            model=worker.model_name,
            cards=worker.gpus,
            kv_format=kv_format,
        ),
        environment_file=jobs_file,
        start_seconds="infinity",  # the hook ends a start that makes no progress
        paths=hardening.paths_in_use(plan, worker),
        mounts=hardening.mounts(plan, worker),
    )


def _block(worker: Worker) -> str:
    return f"{worker.port}-{worker.port + BLOCK - 1}"


def _rule(plan: Plan, ports: str) -> Rule:
    return Rule(ports, sorted(set(plan.addresses.values()) - {LOOPBACK}), layout.USER)


def _firewall(plan: Plan, name: str, ports: str) -> list[Command]:
    """On one machine a worker stays on loopback, so it can start without nftables."""
    rule = _rule(plan, ports)
    close = agent_command(plan, "hooks.firewall", "close", name, encode(rule))
    return [
        ("ExecStartPre=+" if rule.peers else "ExecStartPre=-+", close),
        ("ExecStopPost=-+", agent_command(plan, "hooks.firewall", "open", name)),
    ]


def as_the_router_lists(worker: Worker) -> ListedWorker:
    return ListedWorker(
        worker.name,
        worker.role,
        worker.url,
        Block(worker.port).bootstrap if worker.role == "prefill" else None,
    )


def notifier_command(plan: Plan) -> list[str]:
    return agent_command(plan, "canary.notifier", runtime=plan.router.runtime)


def _canary(plan: Plan, machine: str) -> str:
    """Only the main machine's asks the router, and tells the owner."""
    workers = [
        CanaryWorker(
            as_the_router_lists(one),
            one.unit if one.machine == machine else None,
            _rule(plan, _block(one)),
            one.model_name,
            f"http://{one.address}:{plan.monitoring.exporter_port}" if one.machine else "",
        )
        for one in plan.workers
    ]
    settings, told, secrets = CanarySettings(plan.monitoring.restart, workers), plan.notifications, {}
    if machine == MAIN:
        settings.routes = [
            Route(plan.url, plan.router.url, plan.exposed, model.name, model.thinks, model.calls_tools)
            for model in plan.models
        ]
        settings.fault_url, settings.host = f"{plan.router.counts_url}/fault", told.host
        settings.notifier = notifier_command(plan)
        secrets = ({NOTIFY: encode(told.urls)} if told.urls else {}) | (
            {HEARTBEAT: told.heartbeat} if told.heartbeat else {}
        )
    command = agent_command(plan, "canary.run", encode(settings))
    text = _render(
        "canary.j2",
        command=command,
        facts=encode(UnitFacts({"command": digest(command)})),
        private_file=secrets and unit_files.variables_file(layout.CANARY_UNIT),
    )
    return unit_files.joined(text, unit_files.as_environment_file(secrets))


def _monitoring(machine: Machine) -> dict[str, str]:
    """No patch restarts the monitoring, and no new SGLang restarts Prometheus or Grafana."""
    plan, ports, folder = machine.plan, machine.monitoring, monitoring.host_folder(machine.plan)
    hook = partial(agent_command, plan, runtime=plan.router.runtime)
    port, address = str(ports.exporter_port), plan.addresses[machine.name] if machine.name else LOOPBACK
    closing = [] if machine.name == MAIN else _firewall(plan, "exporter", port)
    exporter = [*closing, ("ExecStart=", agent_command(plan, "canary.exporter", address, port))]
    units = {"exporter": _daemon("exporter", plan.base_runtime, exporter, {})}
    if ports.prometheus_port:
        argv = [
            "env",
            "prometheus",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={_HOME}/prometheus",
        ]
        argv += [
            f"--web.listen-address={LOOPBACK}:{ports.prometheus_port}",
            "--storage.tsdb.retention.size=5GB",
            "--web.cors.origin=none",  # by default any web page may read it
        ]
        ready = hook("hooks.ready", f"http://{LOOPBACK}:{ports.prometheus_port}/-/ready")
        units["prometheus"] = _daemon(
            "prometheus",
            plan.router.runtime,
            [("ExecStart=", argv), ("ExecStartPost=", ready)],
            {"PATH": f"{launch.SYSTEM_PATH}:{layout.UNPACKED}/usr/bin"},
        )
    if ports.grafana_port:
        settings = {
            "GF_SERVER_HTTP_ADDR": LOOPBACK,
            "GF_SERVER_HTTP_PORT": str(ports.grafana_port),
            "GF_PATHS_PROVISIONING": str(folder),
            **{f"GF_PATHS_{kind.upper()}": f"{_HOME}/grafana/{kind}" for kind in ("data", "logs", "plugins")},
            # It shows what Prometheus shows to anyone on this host, and has no admin with a known password.
            "GF_AUTH_ANONYMOUS_ENABLED": "true",
            "GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION": "true",
            "GF_PLUGINS_PREINSTALL_DISABLED": "true",  # it would update its plugins under the read-only /usr
            "GF_ANALYTICS_REPORTING_ENABLED": "false",
        }
        argv = ["/usr/share/grafana/bin/grafana", "server", "--homepath=/usr/share/grafana"]
        ready = hook("hooks.ready", f"http://{LOOPBACK}:{ports.grafana_port}/api/health")
        units["grafana"] = _daemon(
            "grafana", plan.router.runtime, [("ExecStart=", argv), ("ExecStartPost=", ready)], settings
        )
    return units
