"""What the canary makes of what it sees. The drills show it on real SGLang."""

from dataclasses import replace

import pytest

from sglrig.agent.canary import checks, health, questions, transfers
from sglrig.agent.canary.freezes import SAMPLE_SECONDS, FreezeDetector
from sglrig.agent.canary.health import STARVED_SECONDS, HealthSample, frozen, starvation
from sglrig.agent.canary.questions import RouterClient
from sglrig.agent.canary.report import CanaryFinding, CanaryReport
from sglrig.agent.canary.settings import CanaryWorker, Route
from sglrig.agent.messages import ListedWorker
from tests.support.mock_server import mock_server

BEFORE = HealthSample(at=0, run="a", cpu_seconds=0, answers=True, silence=15)
SILENT = replace(BEFORE, at=10, silence=25)


@pytest.mark.parametrize(
    ("now", "is_frozen"),
    [
        pytest.param(SILENT, True, id="silent and idle"),
        pytest.param(replace(SILENT, cpu_seconds=10), False, id="in a long step"),
        pytest.param(replace(SILENT, cpu_seconds=10, silence=301), True, id="spinning"),
        pytest.param(replace(SILENT, cpu_seconds=10, silence=301, compiles=True), False, id="compiling"),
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
        pytest.param({}, {"run": "c"}, False, id="prefill has just restarted"),
        pytest.param({"receiving": 0, "failures": 1}, {"progress": 9}, True, id="each fails at once"),
        pytest.param({"failures": 1}, {"progress": 9}, False, id="a client gives up behind a long prefill"),
    ],
)
def test_a_hung_transfer_is_told_from_a_wait(decode, prefill, starves):
    waiting, idle = (
        HealthSample(0, "a", answers=True, receiving=1, starved=30),
        HealthSample(0, "b", answers=True),
    )
    seconds = starvation(replace(waiting, at=10, **decode), waiting, [(replace(idle, **prefill), idle)])
    assert seconds == 40 * starves


def test_a_sample_between_two_requests_neither_adds_to_the_wait_nor_ends_it():
    prefill, before, seen = HealthSample(0, answers=True), HealthSample(0, "a", answers=True), []
    for tick in range(1, 9):
        now = replace(before, at=10 * tick, failures=tick // 2, progress=tick // 8)
        before = replace(now, starved=starvation(now, before, [(prefill, prefill)]))
        seen.append(before.starved)
    assert seen == [0, 10, 10, 20, 20, 30, 30, 0]


def restarts_while_starving(machines, seconds):
    """Runs each machine's canary on a transfer that no restart cures. `machines` lists each one's workers."""
    reports, starved, restarted = [CanaryReport() for _ in machines], 0, []
    for now in range(10, seconds, 10):
        starved, chosen = starved + 10, []
        for here, report in zip(machines, reports, strict=True):
            workers = [
                CanaryWorker(ListedWorker(role, role, ""), role if role in here else None, None)
                for role in ("prefill", "decode")
            ]
            report.time, report.samples = now, {"decode": HealthSample(now, starved=starved)}
            if starved >= STARVED_SECONDS:
                chosen += transfers.culprits(CanaryFinding("transfer", "decode", ""), report, workers)
        if chosen:
            starved, restarted = 0, [*restarted, chosen]
    return restarted


@pytest.mark.parametrize(
    "machines", [[("prefill", "decode")], [("prefill",), ("decode",)]], ids=["one", "two"]
)
def test_a_hung_transfer_restarts_decode_alone_and_then_prefill_alone(machines):
    assert restarts_while_starving(machines, 200)[:2] == [["decode"], ["prefill"]]


def test_decode_restarts_again_if_prefills_machine_does_nothing():
    assert restarts_while_starving([("decode",)], 300) == [["decode"], ["decode"]]


def checks_after(runs, intercept):
    with mock_server() as server:
        server.intercept = lambda handler: "tools" in handler.body and (intercept(handler) or True)
        report = CanaryReport(checks={"thinking": None, "tool_call": None})
        for run in range(1, runs + 1):
            last, report = report, CanaryReport(time=run * 1000)
            checks.ask(Route(server.url, "", False, "demo", True, True), report, last)
    return {problem.kind: problem.detail for problem in report.problems}


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(lambda handler: handler.send({"error": "no"}, status=500), id="500"),
        pytest.param(lambda handler: handler.send({"error": "no"}, status=400), id="400"),
        pytest.param(lambda handler: handler.send({"choices": []}), id="no choice"),
        pytest.param(lambda handler: handler.send({"choices": [{"message": None}]}), id="no message"),
        pytest.param(lambda handler: handler.send(b"<html>", kind="text/html"), id="no JSON"),
        pytest.param(lambda handler: None, id="hangs up"),
    ],
)
def test_a_server_that_fails_only_tool_requests_turns_the_canary_red(answer):
    found = checks_after(1, answer)
    assert "the request failed" in found["tool_call"]
    assert "answer" not in found


def test_one_slow_tool_request_is_no_finding_and_three_in_a_row_are(monkeypatch):
    monkeypatch.setattr(questions, "BEHAVIOUR_SECONDS", 0.05)
    found = [checks_after(runs, lambda handler: handler.server.closing.wait()) for runs in (2, 3)]
    assert (found[0], "got no answer" in found[1]["tool_call"]) == ({}, True)


def test_a_slow_model_is_judged_by_its_first_tokens(monkeypatch):
    def slowly(handler):
        handler.server.closing.wait(handler.body["max_tokens"] * 0.002)
        handler.complete("chat")

    monkeypatch.setattr(questions, "BEHAVIOUR_SECONDS", 0.5)
    assert checks_after(3, slowly) == {}


@pytest.mark.parametrize("marker", ["｜DSML｜", "<tool_call>", "<function="])
def test_a_leaked_call_marker_is_seen(marker):
    message = {"reasoning_content": "Hm.", "content": f"{marker}get_weather"}
    found = checks_after(1, lambda handler: handler.send({"choices": [{"message": message}]}))
    assert found == {"tool_call": "the content holds a tool call marker"}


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
        faults = RouterClient(server.url, "demo", "").behaviour_faults(thinks=True, calls_tools=True)
    assert (len(faults), [name for name, why in faults.items() if why]) == (2, broken)


def test_a_busy_model_does_not_excuse_another_that_hangs(monkeypatch):
    def hangs(_):
        raise TimeoutError

    monkeypatch.setattr(RouterClient, "answer_fault", hangs)
    routes = [Route("", "", False, name, False, False) for name in ("busy", "hung")]
    idle = replace(BEFORE, silence=0)
    last = CanaryReport(
        models={"busy": CanaryReport(samples={"a": idle}), "hung": CanaryReport(samples={"b": idle})}
    )
    report = CanaryReport(samples={"a": replace(idle, progress=9), "b": idle})
    checks.ask_each(routes, {"a": "busy", "b": "hung"}, report, last)
    assert [(one.kind, one.service) for one in report.problems] == [("answer", "hung")]
    assert (report.busy, bool(report.checks["answer"])) == (True, True)


def test_a_hang_after_a_cure_is_no_evidence_against_prefill():
    """Otherwise any second hang within the hour would restart prefill, and not decode."""
    restarted = HealthSample(0, "b", answers=True)
    last = CanaryReport(samples={"decode": restarted}, blamed={"decode": 100})

    def blamed(**now):
        return transfers.still_blamed(last, CanaryReport(200, samples={"decode": replace(restarted, **now)}))

    assert (blamed(), blamed(progress=1)) == ({"decode": 100}, {})


@pytest.mark.parametrize("first_look", [1, 4, 11])
@pytest.mark.parametrize("spins", [False, True])
def test_a_scheduler_that_stands_still_is_found_within_30_s_at_the_timers_pace(
    monkeypatch, first_look, spins
):
    clock = first_look

    def take(*_):
        return HealthSample(clock, "a", cpu_seconds=clock * spins, answers=True, silence=clock)

    monkeypatch.setattr(health, "take", take)
    detector = FreezeDetector(
        {"worker": ("", "")}, {"worker": [HealthSample(first_look - 12, "a", answers=True)]}
    )
    while detector.sample() or not (detector.silent() if spins else detector.frozen()):
        clock += SAMPLE_SECONDS if detector.is_in_doubt() else 12
        assert clock < 25
    assert bool(detector.frozen()) != spins
