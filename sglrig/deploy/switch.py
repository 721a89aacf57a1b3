"""Changes which units run on a host, and records it."""

from collections.abc import Mapping

from sglrig.console import note
from sglrig.deploy.ansible import play
from sglrig.deploy.change import Change, change_to
from sglrig.deploy.jobs import Job
from sglrig.deploy.state import Replaced, State
from sglrig.host import layout
from sglrig.host.connection import Connection
from sglrig.host.facts import ask, units_question
from sglrig.runtime.build import COMPLETE


def switch(connection: Connection, change: Change, title: str, job: Job | None = None) -> None:
    if not change:
        return
    variables = {f"services_{name}": value for name, value in vars(change).items()}
    play(connection, "switch", title, variables | {"services_job": job.argv if job else []})


def switch_back(
    connection: Connection, units: Mapping[str, str], give: Mapping[str, Replaced], start: bool = True
) -> None:
    """From whatever state the host is in now, to an earlier release's units or to none."""
    facts = ask(connection, units=units_question(give))
    change = change_to(units, facts, give=give, stop_all=not start, start=start)
    switch(connection, change, "Go back" if units else f"Remove the services from {connection.target}")
    if not units:  # one that was stopped while it started would stay listed as failed
        connection.run(["systemctl", "reset-failed", "sglrig*"])
    for name, was in give.items():
        how = f"{'enabled' if was.links else 'not enabled'}, and {'starting' if was.active else 'stopped'}"
        load = facts.units[name].load
        note(
            f"Gave back {name}: {how}"
            if load == "loaded"
            else f"warning: cannot give back {name}: it is {load}"
        )


def record(connection: Connection, state: State, title: str) -> None:
    play(
        connection,
        "record",
        title,
        {"state_path": layout.STATE, "state_text": state.model_dump_json(indent=1) + "\n"},
    )


def prune(connection: Connection, state: State) -> None:
    """Deletes what neither of the state's releases uses. Weights are elsewhere."""
    kept = [*state.runtimes, *state.files]
    present = ask(connection, listed=[[layout.RUNTIMES, layout.FILES]]).listed
    if set(present) - set(kept):
        variables = {
            "prune_folder": layout.RUNTIMES,
            "prune_files_folder": layout.FILES,
            "prune_mark": COMPLETE,
        }
        play(connection, "prune", "Delete what no release uses", variables | {"prune_kept": kept})
