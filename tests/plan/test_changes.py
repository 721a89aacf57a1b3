"""What differs between two releases, and the keys for records and messages."""

import json

import pytest

from sglrig.base.durations import seconds_in
from sglrig.host.state import Release, State, parse_state
from sglrig.plan import make_plan
from sglrig.plan.changes import changes
from tests.support.cli import sglrig

SECRET = "a-secret-topic"
TOLD = {"notify": [f"ntfy://{SECRET}"], "heartbeat": f"https://beats.example.com/{SECRET}"}


@pytest.mark.parametrize(
    ("keys", "lines"),
    [
        ({}, []),
        ({"args": {"max-running-requests": 4}}, ["args.max-running-requests: 64 -> 4"]),
        (
            {"workers": [{"role": "prefill"}, {"role": "decode", "env": {"A": SECRET}}]},
            ["workers[1].env.A: added"],
        ),
        ({"workers": [{"role": "both"}]}, ["workers: [prefill, decode] -> [both]"]),
        ({"sglang": "0.5.22"}, ["sglang: 0.5.23 -> 0.5.22"]),
        (
            {"router": {"keep_text": "1 day", "args": {"cache-threshold": 0.5}}},
            ["router.keep_text: not set -> 1d", "router.args.cache-threshold: not set -> 0.5"],
        ),
        (
            {"canary": {"restart": False}} | TOLD,
            ["canary.restart: true -> false", "notify: added", "heartbeat: added"],
        ),
    ],
)
def test_a_change_is_said_in_the_host_files_terms(host_file, keys, lines):
    assert changes(make_plan(host_file("demo")), make_plan(host_file("demo", **keys))) == lines


def test_the_history_has_each_deploy_and_rollback_and_begins_with_a_state_that_had_none(host_file):
    first, second = (
        Release.of(make_plan(host_file("demo", router={"hold": hold}))) for hold in ("1m", "90s")
    )
    history = parse_state(
        State(release=first).serving(second).serving(second).serving(first).text
    ).whole_history
    assert [(one.release, bool(one.time and one.by), one.changes) for one in history] == [
        (first.id, False, []),
        (second.id, True, ["router.hold: 1m -> 90s"]),
        (first.id, True, ["router.hold: 90s -> 1m"]),
    ]


def test_no_form_of_the_plan_shows_a_url_and_only_the_canary_changes_with_one(host_file):
    before, file = Release.of(make_plan(host_file("demo"))).units[""], host_file("demo", **TOLD)
    assert [name for name, text in Release.of(make_plan(file)).units[""].items() if text != before[name]] == [
        "sglrig-canary.service"
    ]
    for words in ([], ["--json"], ["--units"]):
        assert SECRET not in sglrig("plan", file, *words)
    assert json.loads(sglrig("plan", file, "--json"))["notifications"]["urls"] == ["ntfy://..."]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"notify": [f"slak://{SECRET}"]}, "notify has a URL that Apprise does not take, at [0]"),
        ({"notify": SECRET}, "notify has a URL"),
        ({"heartbeat": f"ftp://{SECRET}"}, "heartbeat is not an http"),
        ({"router": {"keep_text": 24}}, "router.keep_text is '24', which is not a span of time"),
        ({"router": {"keep_records": 0}}, "under a minute"),
        ({"router": {"records_size": "1"}}, "not a size"),
        ({"router": {"hold": "10m"}}, "give up after 300 s"),
    ],
)
def test_a_bad_value_is_refused_without_its_secret(host_file, keys, said):
    refusal = sglrig("plan", host_file("demo", **keys), expect=2)
    assert (said in refusal, SECRET in refusal) == (True, False)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("24h", 86400),
        (" 1 Day ", 86400),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("0", 0),
        ("24", None),
        ("-1h", None),
        ("1 month", None),
        ("", None),
    ],
)
def test_a_span_is_read_as_people_type_it(typed, seconds):
    assert seconds_in(typed) == seconds
