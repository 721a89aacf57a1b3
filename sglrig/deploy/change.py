"""The difference between the units that a host has and those that it should have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from sglrig.deploy.state import Replaced
from sglrig.host import layout
from sglrig.host.facts import Facts


@dataclass(frozen=True)
class Change:
    """In the order in which the services role carries it out."""

    stop: list[str] = field(default_factory=list)
    delete: list[str] = field(default_factory=list)  # paths: unit files, and the links that enable a unit
    write: dict[str, str] = field(default_factory=dict)  # path -> text
    link: dict[str, str] = field(default_factory=dict)  # path -> where it points
    start: list[str] = field(default_factory=list)
    give_back: list[str] = field(default_factory=list)  # others' units

    def __bool__(self) -> bool:
        return any(vars(self).values())


def taken_over(names: Collection[str], facts: Facts) -> dict[str, Replaced]:
    """Those of the named units that run or are enabled, as they are now."""
    units = {name: facts.units[name] for name in names}
    return {
        name: Replaced(active=unit.meant_to_run, links=unit.links)
        for name, unit in units.items()
        if unit.meant_to_run or unit.links
    }


def change_to(
    units: Mapping[str, str],
    facts: Facts,
    take: Mapping[str, Replaced] | None = None,
    give: Mapping[str, Replaced] | None = None,
    stop_all: bool = False,
    start: bool = True,
) -> Change:
    """Others' units are disabled link by link: `systemctl disable` would delete a linked unit file too."""
    take, have = take or {}, facts.installed
    give = {name: was for name, was in (give or {}).items() if facts.units[name].load == "loaded"}
    differs = {name for name in {*units, *have} if name not in have or have[name].text != units.get(name)}
    stale = set(have) if stop_all else differs & set(have)
    if units and start:
        stale.discard(layout.TARGET)  # stopping it would stop every service
    keeps_running = {name for name, unit in have.items() if unit.alive} - stale
    leaving = sorted(set(have) - set(units))
    at_boot = {str(layout.BOOT_LINK): str(layout.UNITS / layout.TARGET)} if units else {}
    enabled = have[layout.TARGET].links if layout.TARGET in have else {}
    return Change(
        stop=sorted(stale) + [name for name, was in take.items() if was.active],
        delete=[
            *(path for name in leaving for path in (*have[name].links, str(layout.UNITS / name))),
            *(path for was in take.values() for path in was.links),
        ],
        write={str(layout.UNITS / name): text for name, text in units.items() if name in differs},
        link={path: to for path, to in at_boot.items() if path not in enabled}
        | {path: to for was in give.values() for path, to in was.links.items()},
        start=[name for name in units if start and name not in {*keeps_running, layout.CANARY_UNIT}],
        give_back=[name for name, was in give.items() if was.active],
    )
