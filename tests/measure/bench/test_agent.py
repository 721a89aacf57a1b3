"""The agent workload: its sessions, its figures, and SGLang's client against a mock server."""

import json
import time

import pytest

from sglrig.base.errors import Refused
from sglrig.measure.bench.agent.results import AgentPoint, Round
from sglrig.measure.bench.agent.workload import Workload, Writer, workload_for
from sglrig.measure.bench.results import SyntheticRun
from tests.support.cli import sglrig
from tests.support.mock_server import mock_server

SMALL = ("--workload", "agent", "--concurrency", "3", "--turns", "3", "--pause", "0.2", "--turn-tokens", "50")
# Format 1, which every later release must open.
STORED = {
    "format": 1,
    "kind": "agent",
    "target": "box",
    "model": "$m^",
    "release": None,
    "started": "2026-01-01T00:00:00Z",
    "workload": {"prompt_tokens": 16384, "turns": 6, "turn_tokens": 2048, "output_tokens": 256}
    | {"pause_seconds": 2, "first_token_seconds": 5, "tokens_per_second": 20},
    "points": [
        {"concurrency": 4, "sessions": 4, "sessions_on_target": 4, "first_turn_ms": 900, "rounds": [100]}
        | {"later_turns_ms": 200, "later_turns_p90_ms": 300, "user_tokens_per_second": 40}
        | {"cache_hit_rate": 0.9, "accept_length": None, "longest_prompt": 28000}
    ],
}


def turn(first_token, seconds, cached=None, chunks=11):
    times = {"first_token": first_token, "seconds": seconds, "chunks": chunks}
    return times | {"prompt_tokens": 100, "output_tokens": 11, "cached_tokens": cached}


def test_the_figures_follow_from_the_turns():
    quick, slow = [turn(2, 2.25), turn(1, 1.25, 90)], [turn(4, 4.25, 10), turn(1, 3, 100)]
    point = AgentPoint.of([Round(seconds=11, sessions=[quick, slow])], Workload(), None)
    assert (point.first_turn_ms, point.later_turns_ms, point.cache_hit_rate) == (3000, 1000, 0.5)
    assert (point.user_tokens_per_second, point.tokens_per_second) == (40, 4)
    assert (point.sessions_on_target, point.sessions) == (1, 2)


def test_an_answer_that_came_whole_is_not_infinitely_fast():
    whole = [turn(11, 11.001, chunks=1)] * 2
    point = AgentPoint.of([Round(seconds=30, sessions=[whole])], Workload(), None)
    assert (round(point.user_tokens_per_second), point.cache_hit_rate) == (1, None)


def test_each_round_has_the_same_work_behind_a_prefix_of_its_own():
    first, second = (Writer(Workload(), 400, 4).round(2, 6) for _ in range(2))
    assert first["sessions"] == second["sessions"]
    assert first["instructions"][:20] != second["instructions"][:20]
    assert first["tools"][0] != second["tools"][0]
    assert len({text for one in first["sessions"] for text in one["results"]}) == 10
    assert len(first["instructions"]) == pytest.approx(4 * (16384 - 400), rel=0.01)


def test_only_the_sizes_that_were_not_asked_for_shrink_to_fit():
    fitted = workload_for({"turn_tokens": 500}, False, 8192, 1)
    assert (fitted.turn_tokens, fitted.longest_prompt <= 8192) == (500, True)
    with pytest.raises(Refused, match="the context has 8,192"):
        workload_for({"prompt_tokens": 8000}, False, 8192, 1)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (("--turns", "3"), "add --workload agent"),
        (("--workload", "agent", "--prompt-tokens", "1k,2k"), "give one length"),
        (("--workload", "agent", "--speed-target", "inf"), "not a finite number"),
    ],
)
def test_options_that_make_no_sense_are_refused_before_any_request(words, why):
    with mock_server() as server:
        assert why in sglrig("bench", server.url, *words, expect=2)
    assert server.requests == []


def test_stored_runs_are_compared_only_with_their_own_kind_and_sizes(tmp_path, capsys):
    runs = {"a": STORED, "b": STORED | {"points": [STORED["points"][0] | {"rounds": [150]}]}}
    runs |= {"short": STORED | {"workload": {"turns": 2}}, "synthetic": STORED | {"kind": None, "points": []}}
    for name, run in runs.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(run))
    said = sglrig("compare", "a.json", "b.json", "--plot", "both.png", cwd=tmp_path)
    assert ("100.0 -> 150.0 (1.50 x)" in said, (tmp_path / "both.png").exists()) == (True, True)
    assert "no point in common" in sglrig("compare", "a.json", "short.json", cwd=tmp_path, expect=2)
    assert "is not a run of the agent" in sglrig(
        "compare", "a.json", "synthetic.json", cwd=tmp_path, expect=2
    )
    assert (SyntheticRun.last(tmp_path, "box", "$m^").points, capsys.readouterr().err) == ([], "")


def speculating(server, ending):
    """Answers with a thought in two chunks, and counts three tokens for each draft that it verifies."""
    answers = []

    def answer(handler):
        body = handler.body
        if handler.path == "/metrics":
            counts = {"generation_tokens": 900 + 6 * len(answers), "spec_verify_calls": 50 + 2 * len(answers)}
            lines = [f'sglang:{name}_total{{model_name="demo"}} {count}\n' for name, count in counts.items()]
            handler.send("".join(lines).encode(), kind="text/plain")
        elif body.get("stream"):
            answers.append((time.monotonic(), body))
            usage = {
                "prompt_tokens": 100,
                "completion_tokens": 6,
                "prompt_tokens_details": {"cached_tokens": 75},
            }
            chunks = [{"choices": [{"delta": {"reasoning_content": word}}]} for word in ("Let me", " see.")]
            events = [*chunks, *([{"choices": [], "usage": usage}] if ending is None else ending)]
            handler.send(
                *(f"data: {json.dumps(one)}\n\n".encode() for one in events), kind="text/event-stream"
            )
        else:
            return False
        return True

    server.intercept = answer
    return answers


@pytest.mark.slow
def test_sessions_grow_by_a_call_and_its_result_and_the_counters_give_the_accept_length(runtime, tmp_path):
    with mock_server() as server:
        answers = speculating(server, None)
        said = sglrig("bench", server.url, *SMALL, "--out", tmp_path)
    (point,) = json.loads(next(tmp_path.glob("*.json")).read_text())["points"]
    assert (point["cache_hit_rate"], point["accept_length"], point["sessions"]) == (0.75, 3, 3)
    assert "75%" in said
    times, bodies = zip(
        *[one for one in answers if "Ticket 0" in one[1]["messages"][1]["content"]][2:], strict=True
    )
    first, second, third = (body["messages"] for body in bodies)
    assert (third[:2], third[:4]) == (first, second)
    assert (third[4]["reasoning_content"], third[4]["tool_calls"][0]["id"]) == (
        "Let me see.",
        third[5]["tool_call_id"],
    )
    assert all(body["tools"] and body["ignore_eos"] for body in bodies)
    assert len({body["messages"][0]["content"] for _, body in answers[6:]}) == 1
    assert times[2] - times[0] > 0.02  # no less than its pauses


@pytest.mark.drill
@pytest.mark.parametrize(("ending", "why"), [([], "no usage"), ([{"error": "decode died"}], "decode died")])
def test_a_stream_that_breaks_is_not_timed(runtime, tmp_path, ending, why):
    with mock_server() as server:
        speculating(server, ending)
        assert why in sglrig("bench", server.url, *SMALL, "--out", tmp_path, expect=1)
    assert list(tmp_path.iterdir()) == []
