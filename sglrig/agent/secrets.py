"""The host's secrets, and who may read each."""

import grp
import os
from contextlib import suppress
from pathlib import Path

from sglrig.agent import layout, unit_files
from sglrig.agent.messages import Install
from sglrig.agent.protocol import remote
from sglrig.agent.stored import write_file
from sglrig.agent.system import read
from sglrig.agent.unit_facts import UnitFacts, facts_of


def folder() -> Path:
    for one in (layout.SECRETS.parent, layout.SECRETS):
        if not one.exists():
            one.mkdir()
            one.chmod(0o755)
    return layout.SECRETS


@remote
def store_for_root(path: str, secret: str) -> None:
    folder()
    write_file(Path(path), secret, 0o600)


@remote
def store_for_the_router(path: str, secret: str) -> None:
    folder()
    write_file(Path(path), secret, 0o640, _router().user or layout.ROUTER_USER)


@remote
def store_variables(step: Install) -> None:
    """Writes or deletes the private variables of each unit that the step writes or deletes."""
    for path, text in {**dict.fromkeys(step.delete, ""), **step.write}.items():
        if variables := unit_files.split(text)[1]:
            store_for_root(str(unit_files.variables_file(path)), variables)
        elif Path(path).parent == layout.UNITS:
            unit_files.variables_file(path).unlink(missing_ok=True)


def hand_to_the_router() -> None:
    """Gives the keys to the installed router's group. In a stored release, that may be the workers' too."""
    router = _router()
    groups = {
        one.gr_name: one.gr_gid for one in grp.getgrall() if one.gr_name in (layout.USER, layout.ROUTER_USER)
    }
    for path in (layout.API_KEY, layout.NAMED_KEYS, *map(Path, router.tls_files)) if router.user else ():
        with suppress(FileNotFoundError):
            if path.stat().st_gid in {*groups.values()} - {groups[router.user]}:
                os.chown(path, -1, groups[router.user])


def _router() -> UnitFacts:
    return facts_of(read(layout.UNITS / layout.ROUTER_UNIT))
