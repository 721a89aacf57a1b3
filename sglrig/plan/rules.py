"""Refuses a host whose release, workers and cards cannot serve its model."""

from collections.abc import Iterator

from packaging.version import Version

from sglrig.base.errors import Problem
from sglrig.base.hints import upgrade_command
from sglrig.plan import simulations
from sglrig.plan.files import Sources
from sglrig.plan.memory import memory_problems
from sglrig.plan.model import LOOPBACK, MAIN
from sglrig.plan.services import kernels_can_serve, served_name
from sglrig.runtime.custom import is_release
from sglrig.runtime.patching.series import known_versions


def host_problems(sources: Sources, *others: Sources) -> list[Problem]:
    """Judges a host, given the sources of each of its models."""
    models = [sources, *others]
    found = [
        *(problem for one in models for problem in _release(one)),
        *([] if any(map(kernels_can_serve, models)) else _kernels(sources)),
        *(problem for one in models for problem in (*simulations.host_problems(one), *_roles(one))),
        *_machines(sources),
        *_exposure(sources),
        *_monitoring(sources),
        *([problem for one in models for problem in _card(one)] or _gpus(models)),
    ]
    return [Problem(f"{sources.host_path}: {message}", help) for message, help in found]


def _release(sources: Sources) -> Iterator[tuple[str, str]]:
    asked, oldest = sources.sglang, sources.profile.min_sglang
    if not is_release(asked):
        return
    usable = [one for one in known_versions() if is_release(one) and Version(one) >= Version(oldest)]
    hint = f"use sglang: {' or '.join(usable)}" if usable else "upgrade sglrig"
    if Version(asked) < Version(oldest):
        yield (f"sglang {asked} is older than {oldest}, which the profile {sources.profile_name} needs", hint)
    elif asked not in usable:
        yield f"sglang {asked} has no patch series", f"{hint}, or run `{upgrade_command(asked)}`"


def _kernels(sources: Sources) -> Iterator[tuple[str, str]]:
    """Refuses kernels that SGLang would never call. The CPU may ask for them, as a rehearsal of the hooks."""
    if sources.host.kernels in ("cuda", "triton") and sources.card.sm:
        yield (
            f"kernels is {sources.host.kernels}, but SGLang would never call them for this model and card",
            "remove it: they serve DeepSeek-V4 on sm_120 and Ampere",
        )


def _roles(sources: Sources) -> Iterator[tuple[str, str]]:
    roles = {worker.role for worker in sources.workers.values()}
    whose = f" for {served_name(sources)}" if len(sources.workers) < len(sources.host.workers) else ""
    if "both" in roles and len(roles) > 1:
        yield (
            f"workers mixes the role both with prefill or decode{whose}",
            "a model takes one kind: choose one",
        )
    elif roles in ({"prefill"}, {"decode"}):
        (absent,) = {"prefill", "decode"} - roles
        yield (
            f"workers has {roles.pop()} without {absent}{whose}",
            f"add a {absent} worker, or use role: both",
        )


def _machines(sources: Sources) -> Iterator[tuple[str, str]]:
    if not sources.spans_machines:
        return
    owners = {sources.address(MAIN): MAIN}
    if LOOPBACK in owners:
        yield "address is missing, and a worker is on another machine", "add this host's, as in 192.168.1.20"
    for index, worker in enumerate(sources.host.workers):
        machine, key = sources.machine(worker), f"workers[{index}].address"
        address = sources.address(machine)
        if address == LOOPBACK and machine != MAIN:
            yield f"{key} is missing", f"add the address by which the others reach {machine}"
        elif worker.address not in (None, address):
            yield f"{key} differs from its machine's {address}", "give each machine one address"
        elif owners.setdefault(address, machine) != machine:
            yield f"{key} is that of another ssh target", "give each machine one ssh and one address"


def _exposure(sources: Sources) -> Iterator[tuple[str, str]]:
    if sources.host.router.expose and sources.host.router.says_nothing_of_tls:
        yield (
            "router.expose is set without router.tls, so keys and prompts would travel as plain text",
            "name a certificate, as in `tls: {cert: /etc/tls/cert.pem, key: /etc/tls/key.pem}`.\n"
            "If a VPN or a reverse proxy of your own encrypts the way, write `tls: false`",
        )


def _monitoring(sources: Sources) -> Iterator[tuple[str, str]]:
    if sources.host.monitoring.grafana and not sources.host.monitoring.prometheus:
        yield "monitoring.grafana has no Prometheus to read", "add `prometheus: true` beside it"


def _card(sources: Sources) -> Iterator[tuple[str, str]]:
    card, profile, name = sources.card, sources.profile, sources.profile_name
    if profile.scripted and card.sm:
        yield f"card is {card.name}, and the profile {name} runs on the CPU only", "use card: cpu"
    elif card.sm < profile.min_sm:
        actual = f"sm_{card.sm}" if card.sm else "no GPU"
        yield (
            f"card is {card.name} ({actual}), and the profile {name} needs sm_{profile.min_sm} or newer",
            "name the host's real card, or use another profile",
        )
    elif sources.takes_ampere_route and sources.host.kernels == "stock":
        yield "kernels is stock, and SGLang has none for DeepSeek-V4 on Ampere", "remove it"


def _gpus(models: list[Sources]) -> Iterator[tuple[str, str]]:
    by_machine: dict[str, dict[int, str]] = {}
    for index, worker, sources in ((*each, one) for one in models for each in one.workers.items()):
        key, owners = f"workers[{index}]", by_machine.setdefault(sources.machine(worker), {})
        if not sources.card.sm:
            if worker.gpus:
                yield f"{key}.gpus is set, and card is cpu", "remove gpus, or name the host's card"
            continue
        if shared := [gpu for gpu in worker.gpus if gpu in owners]:
            yield (
                f"{key}.gpus uses card {shared[0]} twice: {owners[shared[0]]} has it too",
                "give each worker cards of its own",
            )
        owners |= dict.fromkeys(worker.gpus, key)
        yield from memory_problems(sources, worker, key)
