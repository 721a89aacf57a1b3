"""Each printed configuration, in the real client, through a long session with the demo's stack."""

import json
import re
import subprocess
import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest

from sglrig.cli.prompt import prompt_of
from sglrig.host.endpoints import open_endpoint
from sglrig.runtime.patching.series import load_series
from sglrig.series.harness import ScriptedRequest, running
from sglrig_scripted.calls import written
from sglrig_scripted.markers import END, END_THINK
from sglrig_scripted.script import SUMMARY, dictation
from tests.support.cli import SGLRIG
from tests.support.drills import drills_but
from tests.support.sessions import CLIENTS, Session

pytestmark = pytest.mark.slow


def proof(word):
    """Only a shell that really ran this command prints `42-` before the word."""
    return f"echo $((6 * 7))-{word}"


def printing(kilobytes):
    return f"printf '%0249d\\n' $(seq {4 * kilobytes})"


def is_a_summary(one):
    return SUMMARY in one.reply.content


@pytest.fixture(scope="module", params=drills_but(CLIENTS, "claude"))
def session(request, serving, tmp_path_factory):
    """Ten of the user's turns or more, which end after the agent has compacted by its own count."""
    # opencode's count would reach its limit only where the server's does.
    smaller = ["--context", "56000"] * (request.param == "opencode")
    agent = Session(CLIENTS[request.param], serving, tmp_path_factory.mktemp("home"), *smaller)
    shell, waiting = agent.shell, "timeout 30 sh -c 'until test -e done; do sleep 1; done'; sleep 3"
    turns = SimpleNamespace(
        one_call=agent.call(shell(proof("one"))),
        parallel=agent.call(*(shell(f"sleep 0.{9 - 4 * n}; {proof(n)}") for n in range(3))),
        plain=agent.say(dictation("Voilà 思考")),
        interrupted=agent.call(shell("touch started; sleep 90"), interrupted=True),
        after_the_interrupt=agent.call(shell(proof("on"))),
        cut_off=agent.say(dictation(written([shell("touch half; true")]).partition("; true")[0])),
        delegated=agent.call(
            agent.delegate(dictation(written([shell(f"touch done; {proof('helper')}")]))), shell(waiting)
        ),
    )
    while not any(is_a_summary(one) for turn in agent.turns for one in turn.requests):
        assert len(agent.turns) < 14, "it never compacted"
        agent.call(shell(printing(4)), shell(proof("more")))
    turns.last = [agent.call(shell(proof(f"last{n}"))) for n in range(2)]
    turns.agent, turns.requests = agent, [one for turn in agent.turns for one in turn.requests]
    with open_endpoint(serving.url, None) as target:
        for one in turns.requests:
            one.prompt = prompt_of(target, one.api, one.request)
    return turns


def main_thread(session):
    """The requests before the first summary, without those of a sub-agent or for a title."""
    before = session.requests[: list(map(is_a_summary, session.requests)).index(True)]
    return [one for one in before if one.request.get("tools") and session.one_call.prompt in one.prompt.text]


def output_of(reply):
    names = [".".join(filter(None, (call.namespace, call.name))) for call in reply.calls]
    calls = [(name, json.loads(call.arguments)) for name, call in zip(names, reply.calls, strict=True)]
    return reply.reasoning + END_THINK + reply.content + (written(calls) if calls else "") + END


def test_no_request_of_a_long_session_fails(session):
    assert len(session.agent.turns) >= 10
    assert {one.status for one in session.requests} == {200}
    assert not [one for one in session.requests if b"response.failed" in one.answer]


def test_the_user_gets_each_answer(session):
    assert "42-one" in session.one_call.said.partition("The tool said:")[2]
    assert session.plain.said.strip() == "Voilà 思考"
    assert [turn.exit_code for turn in (session.one_call, session.plain, *session.last)] == [0] * 4


def test_parallel_calls_all_run_and_keep_their_order(session):
    prompt = session.parallel.requests[-1].prompt.text
    assert re.findall(r"(?:\)\)|42)-(\d)\b", prompt.rpartition("42-one")[2]) == ["0", "1", "2"] * 2


def test_the_model_hears_of_an_interrupted_call_and_the_session_goes_on(session):
    prompt = session.after_the_interrupt.requests[0].prompt.text
    assert re.search(r"<tool_result>[^<]*(interrupted|aborted|rejected)", prompt.rpartition("sleep 90")[2])
    assert "42-on" in session.after_the_interrupt.said


def test_half_a_call_is_not_run(session):
    assert session.cut_off.requests[0].reply.finish == "length"
    assert not (session.agent.home / "half").exists()


def test_a_sub_agents_answer_reaches_its_parent(session):
    prompt = session.delegated.requests[-1].prompt.text
    assert "42-one" in prompt
    assert "42-helper" in prompt.rpartition("sleep 3")[2].partition("The tool said:")[2]


def test_the_session_goes_on_from_its_summary(session):
    for number, turn in enumerate(session.last):
        assert f"42-last{number}" in turn.said
        assert SUMMARY in turn.requests[-1].prompt.text


def test_each_answers_usage_counts_its_prompt_and_its_thought(session):
    for one in session.requests:
        assert one.reply.prompt_tokens == len(one.prompt.tokens)
        assert one.reply.reasoning_tokens == len(one.reply.reasoning) + 1  # a token is a byte or a marker


def test_each_prompt_extends_the_last_and_comes_from_the_cache(session):
    thread = main_thread(session)
    assert len(thread) >= 10
    for before, after in pairwise(thread):
        length = len(before.prompt.tokens)
        assert after.prompt.tokens[:length] == before.prompt.tokens
        assert after.reply.cached_tokens >= length
        if before is not session.cut_off.requests[0]:  # each client rewrites half a call in its own way
            assert after.prompt.text.removeprefix(before.prompt.text).startswith(output_of(before.reply))


@pytest.fixture(scope="module")
def as_qwen(runtime, serving):
    """Returns what makes a request into Qwen's prompt, by its real template."""
    with running(serving.sglang, runtime / "bin/python") as harness:
        patched = harness.overlay(load_series(serving.sglang))
        yield lambda one: harness.send(
            patched, ScriptedRequest(one.request | {"model": "model"}, one.api, "qwen")
        )


def test_each_of_qwens_prompts_extends_the_last(session, as_qwen):
    for before, after in pairwise(map(as_qwen, main_thread(session))):
        assert (before.status, after.status) == (200, 200), before.error or after.error
        assert after.prompt.startswith(before.prompt)
        assert after.tokens[: len(before.tokens) - 1] == before.tokens[:-1]  # its last line break may merge


@pytest.mark.parametrize("client", drills_but(CLIENTS, "claude"))
def test_an_agent_recovers_from_a_prompt_past_the_context(serving, client, tmp_path):
    """The results of one step overflow it. The agent takes four bytes for a token, so it does not notice."""
    agent = Session(CLIENTS[client], serving, tmp_path)
    agent.call(agent.shell(printing(6)), agent.shell(proof("first")))
    # Codex leaves its tools out when it compacts, and must find even that request too long.
    floods = [f"mkdir {n} && {printing(8)}" for n in range(5 if client == "codex" else 3)]
    requests = agent.call(*map(agent.shell, floods), agent.shell(proof("flood"))).requests
    refused = [
        at for at, one in enumerate(requests) if re.search(rb"context_length_exc|context limit", one.answer)
    ]
    assert refused
    assert any(map(is_a_summary, requests[refused[0] :]))
    assert "42-after" in agent.call(agent.shell(proof("after"))).said


def test_the_python_example_runs(serving):
    example = subprocess.check_output([SGLRIG, "client", serving.file, "openai"], text=True)
    said = subprocess.check_output([sys.executable, "-c", example], text=True)
    assert "thought: My weights" in said
    assert "answer: You said" in said
