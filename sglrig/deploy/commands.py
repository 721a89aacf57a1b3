"""`preflight`, `deploy`, `rollback`, `tune` and `remove`."""

from collections.abc import Mapping

from sglrig.clients import directions
from sglrig.console import note, say
from sglrig.deploy.ansible import play
from sglrig.deploy.build import build_runtimes, copy_files, prepare_host, unbuilt
from sglrig.deploy.checking import checked
from sglrig.deploy.difference import difference
from sglrig.deploy.downloads import download, link
from sglrig.deploy.flags import check_flags
from sglrig.deploy.fleet import Fleet
from sglrig.deploy.kernels import report_tuning, tuning
from sglrig.deploy.rehearsal import precompile, rehearse_on
from sglrig.deploy.rollout import between_stop_and_start, roll_out
from sglrig.deploy.secrets import store_key
from sglrig.deploy.state import Release, State, deployed, stored_state
from sglrig.deploy.switch import prune, switch_back
from sglrig.errors import Failed, Refused
from sglrig.host import layout, weights
from sglrig.host.facts import Facts, ask, units_question
from sglrig.plan import Plan
from sglrig.plan.model import MAIN


def preflight(plan: Plan) -> None:
    with Fleet(plan, boot=True) as fleet:
        facts = checked(fleet, Release.of(plan))
    if packages := sorted({name for found in facts.values() for name in found.missing_packages}):
        say(f"A deploy will install {' '.join(packages)}.")
    say(f"{plan.ssh} can take this deploy.")


def check(plan: Plan) -> None:
    with Fleet(plan, boot=True) as fleet:
        facts = checked(fleet, Release.of(plan))
        release = Release.of(stored_state(facts[MAIN]).completing(plan))
        lines = list(difference(release, facts))
    say("\n".join(lines) or f"Release {release.id} is installed. A deploy would change nothing.")


def deploy(plan: Plan, resolve: bool = True) -> None:
    """Without `resolve`, SGLang only parses the workers' flags before the switch."""
    with Fleet(plan, boot=True, lock=True) as fleet:
        facts = checked(fleet, Release.of(plan))
        old = stored_state(facts[MAIN]).release
        # A runtime that had to be built again was missing under the services that use it.
        rebuilt = [
            machine
            for machine, found in facts.items()
            if old and set(unbuilt(plan.on(machine), found)) & set(old.plan.on(machine).runtimes)
        ]
        provided = [_provide(fleet, machine, found) for machine, found in facts.items()]
        if any(provided):
            facts = checked(fleet, Release.of(plan), warn=False)
        release = Release.of(_rehearsed(fleet, facts, resolve and not plan.stand_in))
        changed = store_key(fleet.main, plan) | roll_out(fleet, release, facts, rebuilt)
    say(
        f"Deployed release {release.id}." if changed else f"Release {release.id} is serving. Nothing changed."
    )
    say(directions(plan))


def _provide(fleet: Fleet, machine: str, facts: Facts) -> bool:
    """Brings all that a release needs from elsewhere. True if that has made the facts stale."""
    plan, connection = fleet.plan.on(machine), fleet[machine]
    prepare_host(connection, facts)
    copy_files(connection, fleet.plan, machine, facts)
    build_runtimes(connection, plan, facts)
    for model, cached in weights.to_link(facts).items():
        link(connection, plan, model, cached)
    for model in weights.absent(facts):
        download(connection, plan, model)
    return (
        bool(unbuilt(plan, facts) or weights.absent(facts) or facts.missing_packages)
        or not facts.system.has_user
    )


def _rehearsed(fleet: Fleet, facts: Mapping[str, Facts], resolve: bool) -> Plan:
    """Has the release's own code judge each service that changes, and returns the plan as it detects it."""
    plan, resolutions = fleet.plan, {}
    expected = Release.of(stored_state(facts[MAIN]).completing(plan))
    for machine, found in facts.items():
        installed = {name: unit.text for name, unit in found.installed.items()}
        new = [one for one in plan.on(machine).services if installed.get(one.unit) != expected.text_of(one)]
        workers = [one for one in new if resolve and one.role != "router"]
        check_flags(fleet[machine], plan, [one for one in new if one not in workers])
        if workers:
            resolutions[machine] = rehearse_on(fleet[machine], plan, workers, found)
    for machine, resolution in resolutions.items():
        precompile(fleet[machine], plan, resolution, facts[machine])
    if detected := next((one.detected for one in resolutions.values() if one.detected), None):
        note(f"SGLang detects: {detected}")
        return plan.with_detected(detected)
    return expected.plan


def rollback(plan: Plan) -> None:
    """The host holds all of the previous release, so nothing is fetched."""
    with Fleet(plan, lock=True) as fleet:
        previous = stored_state(ask(fleet.main, files=[[layout.STATE]])).previous
        if previous is None:
            raise Refused(f"{plan.ssh} has no earlier release", "it keeps one from its second deploy on")
        facts = checked(fleet, previous, warn=False)
        for machine, found in facts.items():
            if unbuilt(previous.plan.on(machine), found):
                raise Refused(
                    f"the runtime of release {previous.id} is gone from {fleet[machine].target}",
                    "deploy its host file again",
                )
        for machine, found in facts.items():
            copy_files(fleet[machine], plan, machine, found)
        roll_out(fleet, previous, facts)
    say(f"Rolled back to release {previous.id}. Another rollback undoes this one.")


def tune(plan: Plan) -> None:
    """Tunes for the release that the host has, which may be older than the host file."""
    with Fleet(plan, lock=True) as fleet:
        live = deployed(fleet.main, plan).plan
        if live.kernels != "auto":
            raise Refused(
                f"the release on {plan.ssh} has kernels: {live.kernels}, and reads no table",
                "only `kernels: auto` does, for DeepSeek-V4 on sm_120",
            )
        for machine in live.machines:
            if tuner := tuning(live, [worker.unit for worker in live.on(machine).workers], again=True):
                title = "Stop the workers, tune the kernels, and start them again"
                between_stop_and_start(fleet, live, machine, tuner, title)
                if not report_tuning(fleet[machine], tuner):
                    raise Failed("the tuning did not finish", f"on the host: journalctl -u {tuner.unit}")


def remove(plan: Plan) -> None:
    with Fleet(plan, lock=True) as fleet:
        state = stored_state(ask(fleet.main, files=[[layout.STATE]]))
        machines = {*plan.machines, *(state.release.plan.machines if state.release else ())}
        # The state goes last, so that a remove that was cut short can be run again.
        for machine in sorted(machines, key=lambda machine: machine == MAIN):
            connection = fleet[machine]
            facts = ask(connection, units=units_question([]), existing=[layout.OWNED])
            if not facts.installed and not facts.existing:
                say(f"sglrig is not on {connection.target}.")
                continue
            switch_back(connection, {}, state.replaced if machine == MAIN else {})
            prune(connection, State())
            variables = {"remove_paths": [*layout.OWNED, layout.CANARY.parent], "remove_root": layout.ROOT}
            play(connection, "remove", "Delete the state", variables)
            say(f"Removed sglrig from {connection.target}. Its user, and the weights in {layout.HOME}, stay.")
