"""Each check fails on a server with its fault, and the diagnosis names that fault."""

import itertools

import pytest

from sglrig.verify.checks import CHECKS
from sglrig.verify.checks.thinking import OFF_SWITCHES
from sglrig.verify.diagnosis.causes import CAUSES
from sglrig.verify.suite import Limits
from tests.support.cli import CHECKOUT
from tests.support.mock_server import mock_server

# The check, the server's fault or settings, and the cause.
FAULTS = [
    ("answer", "empty engine", "engine"),
    ("answer", "swallows", "answer-swallowed"),
    ("answer", {"fault": "swallows", "chat_template": "/etc/mine.jinja"}, "template-override"),
    ("answer", "error event", "stream-error"),
    ("answer", "breaks off", "stream-error"),
    ("thinking by default", "off by default", "thinking-off"),
    ("thinking by default", "cannot think", "cannot-think"),
    ("closed thought", "never closes", "unclosed-thought"),
    *((f"off by {name}", f"ignores {name}", "switch-ignored") for name in OFF_SWITCHES),
    ("effort", "drops effort", "effort-dropped"),
    ("no markers in the content", "leaks", "reasoning-leak"),
    ("tool call", "no tool parser", "tool-parser"),
    ("tool call", "drops tools", "field-dropped"),
    ("tool call", "broken JSON", "tool-parser"),
    ("tool call", "stop for a call", "finish-reason"),
    ("thinking with tools", "no thought with tools", "field-dropped"),
    ("the right tool", "invents a tool", "tool-parser"),
    ("the right tool", "declines", "model"),
    ("typed arguments", "all strings", "tool-parser"),
    ("parallel calls", "one call", "model"),
    ("tool_choice required", "ignores required", "field-dropped"),
    ("tool_choice named", "ignores named", "field-dropped"),
    ("tool_choice none", "ignores none", "field-dropped"),
    ("a file, intact", "strips", "tool-parser"),
    ("a file, intact", "mojibake", "tool-parser"),
    ("a call that is cut short", "closes a cut call", "finish-reason"),
    ("agent loop", "drops results", "model"),
    ("reasoning sent back", "drops reasoning", "field-dropped"),
    ("finish_reason", "stop for length", "finish-reason"),
    ("JSON schema", "whitespace", "whitespace"),
    ("JSON schema", "ignores schema", "field-dropped"),
    ("JSON schema", "schema from the start", "field-dropped"),
    ("needle in a long prompt", "truncates", "long-context"),
    ("concurrent requests", "mixes", "mixed"),
    ("/v1/responses", "no /v1/responses", "missing-api"),
    ("/v1/responses", "leaks", "reasoning-leak"),
    ("/v1/messages", "no /v1/messages", "missing-api"),
    ("/v1/messages", "drops results", "model"),
    ("prefix cache", "no cache", "prefix-cache"),
    ("draft", "dead draft", "draft"),
    ("context for an agent", {"max_req_input_len": 8192}, "context"),
    ("slots", {"max_running_requests": 2}, "slots"),
]


def statuses(report):
    return {result.name: result.status for result in report.results}


def test_a_sound_server_passes_every_check(check):
    with mock_server() as server:
        report = check(server)
    assert [result for result in report.results if result.status != "pass"] == []
    assert (report.ok, report.model, report.findings) == (True, "demo", [])


def test_every_check_has_a_fault():
    assert {name for name, _, _ in FAULTS} == {check.name for check in CHECKS}


@pytest.mark.parametrize(("name", "fault", "cause"), FAULTS, ids=str)
def test_a_fault_fails_its_check_and_is_named(check, name, fault, cause):
    with mock_server(**fault if isinstance(fault, dict) else {"fault": fault}) as server:
        report = check(server, name)
    assert [key for key, status in statuses(report).items() if status != "pass"] == [name]
    (finding,) = report.findings
    assert (finding.cause, finding.checks) == (cause, [name])
    assert server.url in finding.curl


@pytest.mark.parametrize("stream", [False, True])
def test_a_fault_in_one_mode_alone_fails(check, stream):
    with mock_server() as server:
        faults = {stream: "strips"}
        server.intercept = lambda handler: setattr(server, "fault", faults.get(handler.body.get("stream")))
        *_, result = check(server, "a file, intact").results
    assert result.status == "fail"
    assert ("not streamed" in result.detail) != stream


@pytest.mark.parametrize(
    ("pattern", "status", "rate"), [((0, 0, 1), "pass", "4/6"), ((1, 1, 0), "fail", "2/6")]
)
def test_a_check_that_depends_on_sampling_reports_its_rate(check, pattern, status, rate):
    misses = itertools.cycle(pattern)

    def by_chance(handler):
        server.fault = "never closes" if "train" in str(handler.body) and next(misses) else None

    with mock_server() as server:
        server.intercept = by_chance
        *_, result = check(server, "closed thought").results
    assert (result.status, result.detail[:3]) == (status, rate)
    assert "only repeats a thought" in result.detail


def test_what_a_model_cannot_do_is_skipped_with_the_reason(check):
    with mock_server() as server:
        report = check(server, thinks=False, calls_tools=False)
    reasons = {result.name: result.detail for result in report.results if result.status == "skip"}
    assert report.ok
    assert reasons.keys() == {one.name for one in CHECKS if {"thinks", "calls_tools"} & set(one.needs)}
    assert all("not expected to" in reason for reason in reasons.values())


@pytest.mark.parametrize(
    ("lack", "name", "why"),
    [
        ("keeps_reasoning", "reasoning sent back", "leaves earlier reasoning out"),
        ("keeps_calls", "agent loop", "leaves earlier calls out"),
        ("trained", "needle in a long prompt", "weights are random"),
        ("thinking_switch", "off by thinking.type", "not known to have a switch"),
    ],
)
def test_what_a_template_or_random_weights_rule_out_is_skipped(check, lack, name, why):
    with mock_server() as server:
        *others, result = check(server, name, **{lack: False}).results
    assert (result.status, why in result.detail) == ("skip", True)
    assert {one.status for one in others} == {"pass"}


def test_an_off_switch_does_not_pass_on_a_server_that_never_thinks(check):
    with mock_server("off by default") as server:
        assert statuses(check(server, "off by thinking.type"))["off by thinking.type"] == "skip"


def test_what_a_server_does_not_publish_is_skipped(check):
    with mock_server() as server:
        server.routes = {"/v1/models": {"data": [{"id": "other"}]}}
        report = check(server, "effort", "slots", "context for an agent")
    assert list(statuses(report).values()) == ["pass", "pass", "skip", "skip", "skip"]


def test_a_stalled_stream_is_cut_off_and_never_sent_again(check):
    with mock_server("stalls") as server:
        report = check(server, limits=Limits(request_seconds=2))
    assert [finding.cause for finding in report.findings] == ["stall"]
    assert len(server.bodies()) == 1


def test_the_router_is_blamed_only_if_its_worker_is_sound(check):
    for fault, cause in ((None, "router"), ("ignores thinking.type", "switch-ignored")):
        with mock_server("ignores thinking.type") as router, mock_server(fault) as worker:
            router.routes["/workers"] = {"workers": [{"url": worker.url}]}
            (finding,) = check(router, "off by thinking.type").findings
        assert finding.cause == cause
        assert worker.url in finding.evidence[-1]


def test_the_slots_of_a_routers_workers_add_up(check):
    with mock_server() as router, mock_server(max_running_requests=2) as worker:
        router.routes["/workers"] = {"workers": [{"url": worker.url}] * 2}
        assert [check(router, "slots", concurrency=wanted).ok for wanted in (4, 5)] == [True, False]


def test_the_troubleshooting_page_has_every_cause():
    page = (CHECKOUT / "docs/troubleshooting.md").read_text()
    assert [cause for cause in CAUSES if f"`{cause}`" not in page] == []


@pytest.mark.parametrize(
    ("name", "info", "expected"),
    [
        ("prefix cache", {"fault": "no cache", "disable_radix_cache": True}, {}),
        ("prefix cache", {"fault": "no cache", "enable_cache_report": False}, {}),
        ("prefix cache", {"fault": "no cache", "mamba_radix_cache_strategy": "no_buffer"}, {}),
        ("prefix cache", {"fault": "no cache"}, {"keeps_conversations": False}),
        ("draft", {"fault": "dead draft", "speculative_algorithm": None}, {}),
        ("draft", {"fault": "dead draft", "speculative_algorithm": "NGRAM"}, {}),
    ],
)
def test_speed_that_was_not_asked_for_is_skipped_and_not_failed(check, name, info, expected):
    with mock_server(**info) as server:
        assert statuses(check(server, name, **expected))[name] == "skip"
