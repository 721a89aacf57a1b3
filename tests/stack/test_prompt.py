"""What the model reads, and what each API says that it has read."""

import json
import subprocess

import pytest

from sglrig.agent.router.usage import tokens_in
from sglrig.series.cases import body_for
from sglrig.verify.replies import APIS
from sglrig_scripted.markers import ASSISTANT, THINK, USER
from sglrig_scripted.script import dictation
from tests.support.cli import SGLRIG, sglrig
from tests.support.conversations import request_for
from tests.support.proxy import documents
from tests.support.stack import post

pytestmark = pytest.mark.slow

QUESTION = {"user": ["Où est le fichier?"]}
CALL = {
    "thought": "Look.",
    "said": "Looking.",
    "calls": [("c", {"command": "ls"})],
    "results": [("c", ["a"])],
}


def saved(folder, name, request, encoding="utf-8"):
    (folder / name).write_text(json.dumps(request | {"model": "demo"}, ensure_ascii=False), encoding)
    return folder / name


def test_prompt_prints_the_same_text_for_each_apis_file(serving, tmp_path):
    files = [
        saved(tmp_path, api, request_for(api, [QUESTION, CALL]), encoding)
        for api, encoding in zip(APIS, ("utf-8", "utf-8-sig", "utf-16"), strict=True)
    ]
    (text,) = {subprocess.check_output([SGLRIG, "prompt", serving.url, file], text=True) for file in files}
    assert f"{USER}Où est le fichier?{ASSISTANT}{THINK}Look." in text
    assert text.endswith(f"<tool_result>a</tool_result>{ASSISTANT}{THINK}")


def test_prompt_says_where_two_requests_first_differ(serving, tmp_path):
    turns = {"first": [QUESTION], "next": [QUESTION, CALL], "other": [{"user": ["Où est le chat?"]}]}
    first, later, other = (saved(tmp_path, name, request_for("chat", one)) for name, one in turns.items())
    assert json.loads(sglrig("prompt", serving.url, first, later, "--json"))["extends"]
    heading, both, one, another = sglrig("prompt", serving.url, first, other).splitlines()
    assert heading.startswith("The prompts differ after")
    assert (both.endswith("Où est le '"), "'fichier?" in one, "'chat?" in another) == (True, True, True)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_usage_counts_the_prompt_the_cache_and_the_thought(serving, api, stream):
    """In the demo a token is a byte or a marker. The last one of a prompt is never taken from the cache."""
    said = [{"role": "user", "content": f"{api} {stream} {dictation('thought</think>answer', 'output')}"}]
    asked = body_for(api, {"input" if api == "responses" else "messages": said}, True, False)
    length = len(post(serving, api, asked | {"sglrig_only_the_prompt": True}).json()["tokens"])
    streamed = {"stream": True} | ({"stream_options": {"include_usage": True}} if api == "chat" else {})
    post(serving, api, asked)
    answer, counts = post(serving, api, asked | (streamed if stream else {})), {}
    for one in documents(answer.text) if stream else [answer.json()]:
        counts |= tokens_in((one.get("response") or one.get("message") or one).get("usage") or {})
    assert counts == {
        "prompt_tokens": length,
        "cached_tokens": length - 1,
        "output_tokens": len("thought") + len("answer") + 2,
        "reasoning_tokens": len("thought") + 1,
    }
