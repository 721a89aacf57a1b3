"""What the canary makes of what it sees. The drills show it on real SGLang."""

from dataclasses import replace

import pytest

from sglrig_onhost import canary
from sglrig_onhost.pulse import Pulse, frozen, starvation
from sglrig_onhost.questions import Router
from tests.support.mock_server import mock_server

BEFORE = Pulse(at=0, run="a", cpu_seconds=0, answers=True, silence=15)
SILENT = replace(BEFORE, at=10, silence=25)


@pytest.mark.parametrize(
    ("now", "is_frozen"),
    [
        pytest.param(SILENT, True, id="silent and idle"),
        pytest.param(replace(SILENT, cpu_seconds=10), False, id="in a long step"),
        pytest.param(replace(SILENT, cpu_seconds=10, silence=301), True, id="spinning"),
        pytest.param(replace(SILENT, cpu_seconds=30, stopped=True), True, id="one rank stopped"),
        pytest.param(replace(SILENT, cpu_seconds=10, answers=False, silence=46), True, id="deaf"),
        pytest.param(replace(SILENT, silence=0.5), False, id="stepping"),
        pytest.param(replace(SILENT, run="b"), False, id="restarted"),
        pytest.param(replace(SILENT, run=""), False, id="loading or draining"),
    ],
)
def test_frozen_is_told_from_busy(now, is_frozen):
    assert bool(frozen(now, BEFORE)) == is_frozen


def test_a_jump_of_the_clock_is_no_freeze():
    assert not frozen(replace(SILENT, silence=4000), replace(BEFORE, silence=0))


@pytest.mark.parametrize(
    ("decode", "prefill", "starves"),
    [
        pytest.param({}, {}, True, id="both wait"),
        pytest.param({}, {"progress": 9, "sending": 3}, True, id="prefill is done, and cannot send"),
        pytest.param({}, {"progress": 9}, False, id="a long prefill, in chunks"),
        pytest.param({}, {"silence": 30}, False, id="a long prefill, in one step"),
        pytest.param({}, {"answers": False}, False, id="prefill is down"),
        pytest.param({"progress": 9}, {}, False, id="a full queue"),
        pytest.param({"receiving": 0}, {}, False, id="idle"),
        pytest.param({"receiving": 0, "failures": 1}, {"progress": 9}, True, id="each fails at once"),
        pytest.param({"failures": 1}, {"progress": 9}, False, id="a client gives up behind a long prefill"),
    ],
)
def test_a_hung_transfer_is_told_from_a_wait(decode, prefill, starves):
    waiting, idle = Pulse(0, "a", answers=True, receiving=1, starved=30), Pulse(0, "b", answers=True)
    seconds = starvation(replace(waiting, at=10, **decode), waiting, [(replace(idle, **prefill), idle)])
    assert seconds == 40 * starves


def test_a_transfer_that_still_hangs_after_decodes_restart_restarts_prefill(monkeypatch):
    killed = []
    monkeypatch.setattr(canary, "systemctl", lambda *words: killed.append(words[-1]))
    workers = [{"name": role, "role": role, "unit": role} for role in ("prefill", "decode")]
    problems = [{"kind": "transfer", "service": "decode", "detail": ""}]
    report = {"time": 1, "problems": problems, "blamed": {}, "restarts": {}}
    for _ in range(2):
        canary._restart(report, workers)
    assert killed == ["decode", "prefill"]


@pytest.mark.parametrize(
    ("fault", "broken"),
    [
        (None, []),
        ("declines", []),
        ("off by default", ["thinking"]),
        ("no tool parser", ["tool_call"]),
        ("broken JSON", ["tool_call"]),
        ("leaks", ["thinking"]),
    ],
)
def test_broken_thinking_or_tool_calls_are_seen(fault, broken):
    with mock_server(fault) as server:
        faults = Router(server.url, "demo", "").behaviour_faults(thinks=True, calls_tools=True)
    assert (len(faults), [name for name, why in faults.items() if why]) == (2, broken)
