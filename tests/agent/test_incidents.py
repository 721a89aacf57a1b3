"""From a finding to the owner's message, through the real Apprise."""

import sys

import pytest

from sglrig.agent.canary.crashes import crash_in
from sglrig.agent.canary.health import HealthSample
from sglrig.agent.canary.incidents import Notice, advance
from sglrig.agent.canary.outages import outages
from sglrig.agent.canary.outbox import RETRY_SECONDS, Outbox
from sglrig.agent.canary.report import CanaryFinding, Outage
from sglrig.agent.canary.settings import CanaryWorker
from sglrig.agent.messages import ListedWorker
from tests.support.owner import TOKEN, owner_listening

NOTIFIER = [sys.executable, "-m", "sglrig.agent", "canary.notifier"]
FROZEN = CanaryFinding("frozen", "decode-0", "it is frozen", "sglrig has killed decode-0.")
CRASHED, FAILS = (
    CanaryFinding("crashed", "decode-0", "it crashed"),
    CanaryFinding("answer", "router", "a 500"),
)


def told(*runs):
    """Returns the titles after each run, of which one stands for 30 s."""
    incidents = {}
    notices = (advance(incidents, found, well, "box", 30 * at) for at, (found, well) in enumerate(runs))
    return [[one.title for one in each] for each in notices]


def test_a_worker_that_freezes_and_then_crashes_as_it_starts_is_one_incident():
    assert told(([FROZEN], []), ([], []), ([CRASHED], []), ([], ["decode-0"]), ([], ["decode-0"])) == [
        ["box: decode-0 is frozen"],
        [],
        [],
        ["box: over: decode-0 is frozen"],
        [],
    ]


def test_a_check_that_fails_for_a_moment_is_no_incident_and_one_that_stays_hides_no_other():
    assert told(([FAILS], []), ([], ["router answer"])) == [[], []]
    assert told(*[([FAILS], [])] * 3, ([FAILS, FROZEN], []))[2:] == [
        ["box: requests fail (router)"],
        ["box: decode-0 is frozen"],
    ]


@pytest.mark.parametrize(
    ("name", "result", "log", "said"),
    [
        ("router", "watchdog", "", "the proxy was frozen"),
        ("router", "exit-code", "a line\nsmg is frozen: it has not answered", "smg was frozen"),
        (
            "router",
            "signal",
            "model 'smg is frozen'\nMain process exited, code=killed, status=9/KILL",
            "signal 9/KILL",
        ),
        ("decode-0", "oom-kill", "", "ran out of memory"),
        (
            "decode-0",
            "signal",
            "OSError: No space left on device",
            "a disk is full. To fix that, free some space: `sglrig prune",
        ),
        (
            "decode-0",
            "signal",
            "Scheduler hit an exception\nKeyError: no tool 'a users text'",
            "KeyError: no tool ...",
        ),
    ],
)
def test_a_crash_gets_its_cause(name, result, log, said):
    assert said in crash_in(log, name, result).detail


def test_a_model_is_out_until_each_of_its_roles_has_a_worker():
    samples = {"p": (10, 70), "d0": (20, 90), "d1": (30, 80)}
    samples = {name: HealthSample(0, out_since=since, ready_at=at) for name, (since, at) in samples.items()}
    workers = [CanaryWorker(ListedWorker(name, name[0], ""), None, None, "m") for name in samples]
    assert outages(workers, samples, ["p", "d0"], [], 50) == {}
    assert outages(workers, samples, ["p"], ["d0"], 50) == {"m": Outage(30, 80, True)}
    assert outages(workers, samples, [], ["p"], 50) == {"m": Outage(10, 80, False)}


def test_a_message_that_one_service_refuses_reaches_it_later_and_the_other_once():
    outbox = Outbox()
    with owner_listening() as first, owner_listening() as second:
        urls, second.status = [first.notify, second.notify], 500
        outbox.add([Notice("box: <b>broken</b>", "$(a cause)", "failure")], urls)
        outbox.send(NOTIFIER, urls, 1000)
        (fault,), second.status = outbox.faults, 200
        assert ("notify[1] (json) is not sent yet" in fault, TOKEN in fault) == (True, False)
        outbox.send(NOTIFIER, urls, 1000 + RETRY_SECONDS)
    assert first.messages == second.messages
    assert [(one["message"], one["type"]) for one in first.messages] == [("$(a cause)", "failure")]
    assert (outbox.faults, outbox.notices) == ([], [])


def test_the_heartbeat_is_called_once_a_minute_and_its_failure_is_named():
    outbox = Outbox()
    with owner_listening() as owner:
        for now in (1000, 1030, 1060):
            outbox.beat(NOTIFIER, owner.heartbeat, now)
        owner.status = 404
        outbox.beat(NOTIFIER, owner.heartbeat, 2000)
    assert (owner.beats, outbox.heartbeat_fault) == (
        [f"/{TOKEN}"] * 2,
        "the heartbeat cannot be called: it answers 404",
    )
