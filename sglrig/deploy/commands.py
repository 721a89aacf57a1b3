"""`preflight`, `deploy`, `rollback`, `tune` and `remove`."""

import time
from contextlib import suppress
from dataclasses import dataclass

from sglrig.agent import keys, layout
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import SetKey, Step
from sglrig.agent.probe.deployment import digest_of_key
from sglrig.agent.steps import steps
from sglrig.base import hints
from sglrig.base.console import confirmed, note, say, warn
from sglrig.base.errors import Failed, Refused
from sglrig.deploy import preview
from sglrig.deploy.free_cards import run_on_free_cards
from sglrig.deploy.goals import Situation, release_goal, removal_goal
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.preparation import Preparation, prepared, surveyed
from sglrig.deploy.prepare.notifications import trial_of_the_urls
from sglrig.deploy.prepare.preflight import checked
from sglrig.deploy.prepare.provision import unbuilt
from sglrig.deploy.prepare.rehearsal import precompile, rehearse_changes
from sglrig.deploy.transaction import carry_out, change, observe
from sglrig.deploy.tuning import tuning_jobs
from sglrig.host.clients import directions
from sglrig.host.records import Records
from sglrig.host.rehearsal.model import with_detections
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release, State, deployed_plan, read_state
from sglrig.plan import hub, plan_if_it_can
from sglrig.plan.changes import changes
from sglrig.plan.model import HostRef, Plan, Stack
from sglrig.series.prepare import recipes_of
from sglrig.verify.key import VARIABLE, api_key


@dataclass(frozen=True)
class _Outlook:
    """What a deploy would do, as far as that is known before anything is built."""

    preparation: Preparation
    now: Situation
    release: Release
    trial: list[Step]  # of the owner's URLs
    change: list[Step]

    @property
    def steps(self) -> list[Step]:
        return [*self.preparation.steps, *self.trial, *self.change]


def _outlook(connections: Connections, plan: Plan) -> _Outlook:
    preparation, now = surveyed(connections, plan), observe(RemoteHost(connections, plan), plan.replaces)
    _warn_of_the_dead(connections, plan)
    release = Release.of(now.state.completing(preparation.plan))
    todo = steps(now.machines, release_goal(now, release, _new_key(plan)))
    return _Outlook(
        preparation, now, release, trial_of_the_urls(connections.main, plan, now.state.release), todo
    )


def _say_what_moves(state: State, stack: Stack) -> None:
    for line in hub.moves(state.commits, stack.commits):
        note(line)


def _new_key(plan: Plan) -> str:
    return digest_of_key(api_key()) if plan.exposed else ""


def _connect(plan: Plan, lock: bool = False) -> Connections:
    """Refuses a runtime that cannot be built, before any host is contacted."""
    recipes_of(plan)
    return Connections(plan, boot=plan.addresses, lock=lock)


def preflight(plan: Plan) -> None:
    with _connect(plan) as connections:
        facts = surveyed(connections, plan).facts
    if packages := sorted({name for found in facts.values() for name in found.missing_packages}):
        say(f"A deploy will install {' '.join(packages)}.")
    say(f"{plan.ssh} can take this deploy.")


def check(plan: Plan, resolve: bool = True) -> None:
    """Prints the steps of a deploy, and refuses what a deploy would refuse. It changes nothing."""
    with _connect(plan) as connections:
        ahead = _outlook(connections, plan)
        _say_what_moves(ahead.now.state, ahead.release.stack)
        rehearse_changes(connections, ahead.preparation.plan, ahead.release, ahead.preparation.facts, resolve)
    if not any(step.changes for step in ahead.steps):
        say(f"Release {ahead.release.id} is installed. A deploy would change nothing.")
        return
    _preview(ahead.steps, ahead.now, ahead.release, plan.ssh)


def _preview(todo: list[Step], now: Situation, release: Release, ssh: str) -> None:
    differing = changes(now.state.release.stack, release.stack) if now.state.release else []
    lines = [*preview.diffs(todo, now.machines), *(f"changes {line}" for line in differing)]
    say("\n".join([*lines, *preview.numbered(todo, ssh), *preview.restarts(todo, ssh)]))


def deploy(plan: Plan, resolve: bool = True, yes: bool = False) -> None:
    """Deploys the plan. Without `resolve`, SGLang only parses the workers' flags before they start."""
    with _connect(plan, lock=True) as connections:
        ahead = _outlook(connections, plan)
        for line in preview.restarts(ahead.steps, plan.ssh):
            note(line)
        if SetKey(MAIN, replaces=True) in ahead.steps and not yes:
            confirm_the_key(plan)
        done, total = len(ahead.preparation.steps), len(ahead.steps)
        ready = prepared(connections, ahead.preparation, later=total - done)
        carry_out(RemoteHost(connections, plan), ahead.trial, done, total)
        plan, facts, release = ready.plan, ready.facts, Release.of(ahead.now.state.completing(ready.plan))
        _say_what_moves(ahead.now.state, plan)
        rehearsals = rehearse_changes(connections, plan, release, facts, resolve)
        for machine, rehearsal in rehearsals.items():
            precompile(connections[machine], plan, rehearsal, facts[machine])
        found = [worker for rehearsal in rehearsals.values() for worker in rehearsal.workers]
        if any(worker.detected for worker in found):
            release = Release.of(ahead.now.state.completing(with_detections(plan, found)))
            for model in (one for one in release.stack.models if one.detected):
                note(f"By the chat template of {model.name}: {model.detected}")
        taken = [
            *ahead.preparation.steps,
            *put_in_service(connections, release, _new_key(plan), done + len(ahead.trial)),
        ]
    changed = any(step.changes for step in taken)
    say(
        f"Deployed release {release.id}." if changed else f"Release {release.id} is serving. Nothing changed."
    )
    say(directions(plan))


def confirm_the_key(plan: Plan) -> None:
    warn(f"{VARIABLE} is not the key that {plan.ssh} has. Its clients will need the new one.")
    if not confirmed("Replace the key?"):
        raise Refused(f"the API key of {plan.ssh} was not replaced", f"to keep it, `unset {VARIABLE}`")


def rollback(host: HostRef, only_check: bool = False) -> None:
    """Returns to the previous release. The host holds all of it, so nothing is fetched."""
    with Connections(host, lock=not only_check) as connections:
        state = read_state(connections)
        if (previous := state.previous) is None:
            raise Refused(f"{host.ssh} has no earlier release", "it keeps one from its second deploy on")
        refuse_unless_it_can_start(connections, previous)
        _say_what_moves(state, previous.stack)
        _warn_of_keys_that_stop(connections, previous)
        if only_check:
            now = observe(RemoteHost(connections, previous.plan_for(host)), previous.stack.replaces)
            say(f"A rollback would return to release {previous.id}.")
            _preview(steps(now.machines, release_goal(now, previous)), now, previous, host.ssh)
            return
        put_in_service(connections, previous)
        _warn_of_the_dead(connections, previous.stack)
    say(f"Rolled back to release {previous.id}. Another rollback undoes this one.")


def _warn_of_keys_that_stop(connections: Connections, release: Release) -> None:
    if not release.stack.router.proxy.retention:
        with suppress(Failed):  # a damaged file of keys must not stand in a rollback's way
            file = Agent(connections.main).call(keys.key_file)
            names = {name for name, key in file.keys.items() if key.expires}
            if names := names | {one.name for one in file.retired if one.until > time.time()}:
                warn(
                    f"release {release.id} takes no key that has an end, "
                    f"as those of {', '.join(sorted(names))} do"
                )


def refuse_unless_it_can_start(connections: Connections, stored: Release) -> None:
    plan = stored.plan_for(connections.host)
    for machine, found in checked(connections, stored, warns=False, sets_key=False).items():
        if unbuilt(plan.on(machine), found):
            gone = f"the runtime of release {stored.id} is gone from {plan.on(machine).ssh}"
            raise Refused(gone, "deploy its host file again")
        for reference, commit in plan.commits.items():
            if reference in found.downloaded and not found.downloaded[reference].complete:
                raise Refused(
                    f"commit {commit} of {hub.parts(reference)[0]} is gone from {plan.on(machine).ssh}",
                    f"deploy its host file again, with `revision: {commit}` under args",
                )


def put_in_service(connections: Connections, release: Release, key: str = "", done: int = 0) -> list[Step]:
    """Starts a release whose runtimes the host has, and returns its steps. `done` others came before them."""
    host = RemoteHost(connections, release.plan_for(connections.host))
    now = observe(host, release.stack.replaces)
    if now.stopped:
        note(f"{connections.host.ssh} was stopped on purpose, and this starts it.")
    taken = change(host, now, release_goal(now, release, key), host.verifying, done)
    Records.of(connections.host).save_commits(release.stack.commits)
    return taken


def tune(ref: HostRef) -> None:
    """Tunes the kernels for the release that the host has, which may be older than the host file."""
    with Connections(ref, lock=True) as connections:
        live = deployed_plan(connections)
        if not (jobs := tuning_jobs(live, again=True)):
            if any(one.kernels != "stock" and one.sparse_mla for one in live.models):
                raise Refused(
                    f"the release on {ref.ssh} is from an sglrig whose ranks read no table",
                    f"{hints.command('deploy', ref.file)} tunes the new one",
                )
            raise Refused(
                f"the release on {ref.ssh} has kernels: {live.models[0].kernels}, and reads no table",
                "only DeepSeek-V4 on sm_120 or Ampere does, unless it has `kernels: stock`",
            )
        for outcome in run_on_free_cards(connections, live, jobs):
            if not outcome.succeeded:
                raise Failed("the tuning did not finish", f"on the host: journalctl -u {outcome.unit}")


def remove(ref: HostRef, yes: bool = False) -> None:
    question = (
        f"Stop the services on {ref.ssh}, and delete its runtimes, releases, API keys and request records?"
    )
    if not (yes or confirmed(question)):
        raise Refused(f"sglrig stays on {ref.ssh}", f"to free the cards: {hints.command('stop', ref.file)}")
    with Connections(ref, lock=True) as connections:
        host = RemoteHost(connections, plan := plan_if_it_can(ref), needs_all=False)
        now = observe(host)
        touched = {step.machine for step in change(host, now, removal_goal(now), host.verifying)}
        for machine in now.machines:
            target = connections[machine].target
            removed = f"Removed sglrig from {target}. Its users, and the weights in {layout.HOME}, stay."
            say(removed if machine in touched else f"sglrig is not on {target}.")
        _warn_of_the_dead(connections, plan)


def _warn_of_the_dead(connections: Connections, stack: Stack | None) -> None:
    for machine, error in connections.unreachable.items():
        target = "" if stack and machine in stack.addresses else machine
        warn(
            f"{error.problems[0].message}, so {machine} keeps its services. "
            f"If it comes back, run: {hints.command('remove', connections.host.file, ssh=target)}"
        )
