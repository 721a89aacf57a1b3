"""Every command, cut short at every point of every step, ends with a whole release."""

import itertools
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sglrig.agent import layout
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Commit, SmokeTest
from sglrig.base.errors import Failed
from sglrig.base.processes import Interrupted
from sglrig.deploy.tuning import tuning_jobs
from tests.support.fake_host import BROKEN, FakeHost, Killed
from tests.support.plans import PAIR, TWO_DECODES, TWO_HOSTS, TWO_WHOLE

OWNERS, OWNERS_LINK = "old.service", str(layout.AT_BOOT / "old.service")
DEBUG, OTHER_KV = {"args": {"log-level": "debug"}}, {"args": {"kv-cache-dtype": "fp8_e5m2"}}
# The host file before, and after.
CHANGES = {
    "all at once": ({"workers": PAIR}, {"workers": PAIR} | DEBUG),
    "rolling": ({"workers": TWO_WHOLE}, {"workers": TWO_WHOLE} | DEBUG),
    "rolling decode": ({"workers": TWO_DECODES}, {"workers": TWO_DECODES} | DEBUG),
    "another KV format": ({"workers": TWO_DECODES}, {"workers": TWO_DECODES} | OTHER_KV),
    "another layout": ({"workers": PAIR}, {"workers": TWO_WHOLE}),
    "two hosts": (TWO_HOSTS, TWO_HOSTS | OTHER_KV),
    "a host joins": ({"workers": PAIR}, TWO_HOSTS),
    "a host leaves": (TWO_HOSTS, {"workers": PAIR}),
    "taking over": (None, {"workers": PAIR, "replaces": [OWNERS]}),
}


def host_with(release):
    host = FakeHost()
    main = host.machines[MAIN]
    main.files[OWNERS] = main.running[OWNERS] = "[Service]"
    main.links[OWNERS_LINK] = OWNERS
    if release:
        host.deploy(release)
    return host


def owners_unit(host):
    return OWNERS in host.machines[MAIN].running, OWNERS_LINK in host.machines[MAIN].links


def cut_short(host, command, error):
    """Yields a copy of the host for each point at which the command can meet that error."""
    for point in itertools.count():
        twin = host.copy()
        twin.fuse = point, error()
        try:
            command(twin)
        except type(error()):
            yield twin
        else:
            assert point > 10
            return


@pytest.fixture(params=CHANGES)
def releases(request, release):
    return [keys and release(**keys) for keys in CHANGES[request.param]]


@pytest.mark.parametrize("reboot", [False, True])
def test_after_a_kill_the_machines_restore_a_whole_release_by_themselves(releases, reboot):
    old, new = releases
    for host in cut_short(host_with(old), lambda host: host.deploy(new), Killed):
        # Two machines cannot commit in one step. Between their commits each is whole, but they differ.
        between_commits = (
            len(host.machines) > 1 and host.machines[MAIN].pending and isinstance(host.log[-1], Commit)
        )
        host.controller_is_gone(reboot)
        recorded = host.state.release
        assert recorded in (old, new)
        assert host.serves(recorded) or (between_commits and host.has(old, MAIN) and host.has(new, "second"))
        assert owners_unit(host) == (not (recorded and recorded.stack.replaces),) * 2
        assert recorded == old or any(isinstance(step, SmokeTest) for step in host.log)


@pytest.mark.parametrize("rolled_back_first", [False, True])
def test_running_a_killed_deploy_again_finishes_it(releases, rolled_back_first):
    old, new = releases
    for host in cut_short(host_with(old), lambda host: host.deploy(new), Killed):
        if rolled_back_first:
            host.controller_is_gone()
        host.deploy(new)
        assert (host.serves(new), host.state.release, host.state.previous) == (True, new, old)
        assert [step for step in host.deploy(new) if step.changes] == []
        host.remove()
        assert owners_unit(host) == (True, True)


@pytest.mark.parametrize(
    "error", [lambda: Failed("a step failed"), lambda: Interrupted(130)], ids=["fails", "Ctrl-C"]
)
def test_a_step_that_fails_or_is_interrupted_rolls_back(releases, error):
    old, new = releases
    for host in cut_short(host_with(old), lambda host: host.deploy(new), error):
        if isinstance(error(), Interrupted):
            host.deregistered.clear()  # the canary's work
        assert (host.serves(old), host.state.release, owners_unit(host)) == (True, old, (True, True))


def test_a_kill_in_the_rollback_of_a_broken_release_still_restores_the_old_one(release):
    old, broken = release(TWO_WHOLE), release(TWO_WHOLE, env={BROKEN: 1})

    def deploy(host):
        with suppress(Failed):
            host.deploy(broken)

    for host in cut_short(host_with(old), deploy, Killed):
        host.controller_is_gone()
        assert (host.serves(old), host.state.release) == (True, old)


@pytest.mark.slow
@pytest.mark.parametrize("reboot", [False, True])
@pytest.mark.parametrize("keys", [{"workers": PAIR}, TWO_HOSTS], ids=["one host", "two hosts"])
def test_a_search_ends_with_the_recorded_release_wherever_it_is_killed(release, keys, reboot):
    earlier, old = release(**keys | DEBUG), release(**keys)
    trials = [release(TWO_WHOLE), release(**keys, env={BROKEN: 1}), release(**keys | OTHER_KV)]
    host = host_with(earlier)
    host.deploy(old)
    for twin in cut_short(host, lambda host: host.search(trials), Killed):
        twin.controller_is_gone(reboot)
        assert (twin.serves(old), twin.state.release, twin.state.previous) == (True, old, earlier)
    host.search(trials)
    assert (host.serves(old), host.state.previous) == (True, earlier)


def test_a_search_leaves_a_stopped_host_stopped(release):
    host = host_with(release(PAIR))
    host.machines[MAIN].running.clear()
    host.search([release(TWO_WHOLE)])
    assert (host.workers(), host.machines[MAIN].pending) == ([], None)


def test_a_rollback_returns_to_the_release_before_and_a_second_one_undoes_it(release):
    first, second = release(PAIR), release(TWO_WHOLE)
    host = host_with(first)
    host.deploy(second)
    for wanted, other in ((first, second), (second, first)):
        host.deploy(host.state.previous)
        assert (host.serves(wanted), host.state.release, host.state.previous) == (True, wanted, other)


@pytest.mark.parametrize("error", [Killed, lambda: Interrupted(130)], ids=["killed", "Ctrl-C"])
@pytest.mark.parametrize("keys", [{"workers": TWO_WHOLE}, TWO_HOSTS], ids=["one host", "two hosts"])
def test_a_tuning_that_is_cut_short_ends_its_job_and_starts_the_workers_again(release, keys, error):
    live = release(**keys)
    jobs, was_stopped = tuning_jobs(live.stack, again=True), False
    for host in cut_short(host_with(live), lambda host: host.run_jobs(jobs), error):
        was_stopped |= not host.workers()
        host.controller_is_gone()
        assert host.serves(live)
    assert was_stopped == (error is Killed)


def test_a_killed_remove_is_undone_or_whole_and_can_be_run_again(release):
    live = release(PAIR, replaces=[OWNERS])
    for host in cut_short(host_with(live), FakeHost.remove, Killed):
        host.controller_is_gone()
        assert (host.serves(live), host.serves(None), *owners_unit(host)) in (
            (True, False, False, False),
            (False, True, True, True),
        )
        host.remove()
        assert (host.serves(None), host.machines[MAIN].state, owners_unit(host)) == (True, None, (True, True))


ONE_HOST = [keys for both in CHANGES.values() for keys in both if keys and "address" not in keys]
ATTEMPTS = st.tuples(
    st.sampled_from(ONE_HOST), st.integers(0, 80), st.sampled_from(["wait", "reboot", "hurry"])
)


@given(st.lists(ATTEMPTS, min_size=2, max_size=5))
def test_any_history_of_killed_deploys_ends_with_the_recorded_release(release, attempts):
    host = host_with(release(PAIR))
    for keys, point, then in attempts:
        host.fuse = point, Killed()
        with suppress(Killed):
            host.deploy(release(**keys))
        if then != "hurry":  # else the next deploy gets the lock before the automatic rollback does
            host.controller_is_gone(reboot=then == "reboot")
    host.controller_is_gone()
    assert host.serves(host.state.release)
    host.remove()
    assert owners_unit(host) == (True, True)
