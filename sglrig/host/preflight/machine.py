"""Judges a host's facts against a plan, and names each problem with its fix."""

import re
from collections.abc import Iterator

from sglrig.agent.probe.facts import Facts, Holder
from sglrig.base.errors import Problem
from sglrig.plan.cards import card_as_yaml, is_card
from sglrig.plan.model import Machine

PLATFORM = "Linux x86_64"
# A process that was started by hand sits in one of these, and stopping the unit is not the fix.
_NOT_ITS_OWN = re.compile(r".*\.scope|(sshd?|cron|getty|docker|containerd|rc-local)([@-].*)?\.service")


def run_problems(machine: Machine, facts: Facts) -> list[Problem]:
    return [*_machine(machine, facts), *_held(machine, facts, deploying=False), *_weights(machine, facts)]


def deploy_problems(machine: Machine, facts: Facts) -> list[Problem]:
    return [*_machine(machine, facts), *_held(machine, facts, deploying=True), *_units(machine, facts)]


def deploy_warnings(machine: Machine, facts: Facts) -> Iterator[str]:
    for name in machine.replaces:
        unit = facts.units[name]
        if unit.load == "not-found":
            yield f"replaces lists {name}, and the host has no such unit"
        for starter in unit.other_starters:
            if starter not in machine.replaces:
                yield f"{starter} can start {name} again: list it under replaces too, or edit it"


def _machine(machine: Machine, facts: Facts) -> Iterator[Problem]:
    if facts.system.platform != PLATFORM:
        yield Problem(f"the host is {facts.system.platform}", f"the locked runtime needs {PLATFORM}")
    elif facts.missing_packages and not facts.system.has_apt:
        packages = " ".join(facts.missing_packages)
        yield Problem(
            "the host lacks system packages, and has no apt-get", f"install its equivalents of: {packages}"
        )

    wanted = machine.cards
    cards = {card.index: card for card in facts.gpus.cards}
    if absent := [index for index in wanted if index not in cards]:
        yield Problem(
            f"the cards are missing: {machine.plan.file} asks for {len(wanted)} x {machine.plan.card.name}, "
            f"and the host has no card {', '.join(map(str, absent))}",
            "check that this is the right host, and that nvidia-smi lists the cards there.\n"
            "A container needs /dev/nvidia* passed through, and the same driver version as its hypervisor",
            facts.gpus.error or "\n".join(f"{card.index}: {card.name}" for card in cards.values()),
        )
    own = [cards[index] for index in wanted if index in cards]
    if different := [
        card for card in own if not is_card(machine.plan.card, card.name, card.memory_mib, card.sm)
    ]:
        found = card_as_yaml(different[0].name, different[0].memory_mib, different[0].sm)
        yield Problem(
            f"the cards differ from {machine.plan.file}, which says {machine.plan.card.name} "
            f"({machine.plan.card.memory_gb:g} GB, sm_{machine.plan.card.sm})",
            f"correct gpus in the host file, or write\n  card: {found}",
            "\n".join(f"{card.index}: {card.name}, {card.memory_mib or '?'} MiB" for card in different),
        )


def _held(machine: Machine, facts: Facts, deploying: bool) -> Iterator[Problem]:
    """Yields one problem for each unit or lone process, however much it holds."""
    held = {f"port {port}": holders for port, holders in sorted(facts.ports.items())}
    held |= {f"card {card.index}": card.holders for card in facts.gpus.cards if card.index in machine.cards}
    will_stop = {*machine.replaces, *facts.installed} if deploying else set()
    blockers: dict[str, tuple[Holder, dict[str, None]]] = {}
    for what, holders in held.items():
        for holder in holders:
            if not will_stop.intersection(holder.units[:1]):
                blockers.setdefault(own_unit(holder) or str(holder.pid), (holder, {}))[1][what] = None
    for holder, things in blockers.values():
        fix = _release(holder, machine, deploying)
        if all(thing.startswith("port") for thing in things):
            fix += f"; or move router.port or base_port in {machine.plan.file}"
        yield Problem(
            f"{', '.join(things)} {'is' if len(things) == 1 else 'are'} held by {holder_name(holder)}", fix
        )


def own_unit(holder: Holder) -> str | None:
    """Returns the unit that exists to run this process, if there is one."""
    return holder.units[-1] if holder.units and not _NOT_ITS_OWN.fullmatch(holder.units[-1]) else None


def holder_name(holder: Holder) -> str:
    if holder.pid is None:
        return "a process that cannot be seen from here (another user's, or outside this container)"
    return f"{holder.command} (pid {holder.pid}{''.join(f', unit {unit}' for unit in holder.units[-1:])})"


def _release(holder: Holder, machine: Machine, deploying: bool) -> str:
    unit = own_unit(holder)
    if holder.pid is None:
        return "find it as root on the outermost machine (`ss -ltnp`, `nvidia-smi`), and stop it"
    if unit is None:
        return "stop it yourself: sglrig never kills a process that it did not start"
    if len(holder.units) > 1:
        return f"its owner can stop it with `systemctl --user disable --now {unit}`"
    if deploying:
        units = ", ".join([*machine.replaces, unit])
        return f"to take over from it, put `replaces: [{units}]` in {machine.plan.file}"
    return f"stop it with `systemctl stop {unit}`"


def _weights(machine: Machine, facts: Facts) -> Iterator[Problem]:
    for fault in facts.unreadable:
        yield Problem(
            f"you cannot read the weights: {fault}",
            "run `chmod -R a+rX` on the folder and `chmod a+x` on each folder above it, or move it to /models"
            if fault.endswith("Permission denied")
            else f"in {machine.plan.file}, name the folder on the host that holds config.json, or a hub id",
        )


def _units(machine: Machine, facts: Facts) -> Iterator[Problem]:
    for name in machine.replaces:
        if facts.units[name].file_state == "transient":
            yield Problem(
                f"{name} is transient, so it could not be given back once stopped",
                f"stop it yourself with `systemctl stop {name}`, and take it out of replaces",
            )
    if "grafana" in facts.missing_packages and facts.units["grafana-server.service"].load != "not-found":
        yield Problem(
            "the host has a grafana-server.service, which Grafana's package would take over",
            "remove monitoring.grafana. `sglrig monitoring` writes the dashboard for a Grafana of your own",
        )
    for name, unit in facts.units.items():
        if name.startswith("sglrig") and unit.load != "not-found" and name not in facts.installed:
            yield Problem(
                f"the host has a unit {name} that sglrig did not write", "rename, unmask or delete it"
            )
