"""Changes which units run on a host, and records it."""

from collections.abc import Mapping

from sglrig.console import note
from sglrig.deploy.ansible import TaskFailed, play
from sglrig.deploy.change import Change, change_to
from sglrig.deploy.jobs import Job
from sglrig.deploy.journal import journal_tail
from sglrig.deploy.state import Release, Replaced, State
from sglrig.errors import Failed
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.host.facts import ask, units_question
from sglrig.runtime.build import COMPLETE


def switch(connection: Connection, change: Change, title: str, job: Job | None = None) -> None:
    if not change:
        return
    variables = {f"services_{name}": value for name, value in vars(change).items()}
    try:
        play(connection, "switch", title, variables | {"services_job": job.argv if job else []})
    except TaskFailed as error:
        if error.item not in (*change.stop, *change.start):
            raise
        (problem,) = error.problems
        evidence = journal_tail(connection, str(error.item)) or problem.evidence
        raise Failed(f"{problem.message} ({error.item})", evidence=evidence) from None


def switch_back(
    connection: Connection, release: Release | None, give: Mapping[str, Replaced], start: bool = True
) -> None:
    """From whatever state the host is in now, to an earlier release or to none."""
    facts = ask(connection, units=units_question(give))
    change = change_to(release.units if release else {}, facts, give=give, stop_all=not start, start=start)
    switch(connection, change, f"Go back to release {release.id}" if release else "Remove the services")
    for name, was in give.items():
        how = f"{'enabled' if was.links else 'not enabled'}, and {'starting' if was.active else 'stopped'}"
        load = facts.units[name].load
        note(
            f"Gave back {name}: {how}"
            if load == "loaded"
            else f"warning: cannot give back {name}: it is {load}"
        )


def record(connection: Connection, state: State, title: str, prune: bool = False) -> None:
    variables = {"state_path": layout.STATE, "state_text": state.model_dump_json(indent=1) + "\n"}
    play(connection, "record", title, variables | (pruning(state.runtimes) if prune else {}))


def pruning(kept: list[str]) -> dict[str, object]:
    return {"prune_folder": layout.RUNTIMES, "prune_mark": COMPLETE, "prune_kept": kept}
