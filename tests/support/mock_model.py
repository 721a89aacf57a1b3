"""A chat layer over the scripted model, which is sound unless it is given a fault by name."""

import json
import re

from sglrig.verify.checks.thinking import OFF_SWITCHES
from sglrig.verify.replies import Call, Reply
from sglrig_scripted.markers import ASSISTANT, DSML, END_THINK, THINK, USER
from sglrig_scripted.script import replies

EFFORTS = {"high": "Think hard.\n", "max": "Think as hard as you can.\n"}


def raw(prompt, fault):
    written = replies(prompt)[0]
    return {
        "empty engine": END_THINK,
        "never closes": written.partition(END_THINK)[0],
        "cannot think": written.rpartition(END_THINK)[2],
    }.get(fault, written)


def complete(request, fault):
    thinks, prompt = _prompt(request, fault)
    written, choice = raw(prompt, fault), request.get("tool_choice")
    if choice not in (None, "none") and fault != f"ignores {'required' if choice == 'required' else 'named'}":
        name = "" if choice == "required" else choice["function"]["name"] + '"'
        written = next((text for text in replies(prompt) if f'invoke name="{name}' in text), written)
    elif fault == "declines" or (fault == "one call" and written.count("invoke name") > 1):
        written = re.sub(rf"<{DSML}invoke.*?invoke>\n", "", written, count=1, flags=re.DOTALL)
        written = written if "invoke" in written else written.partition("\n\n")[0] + "It is mild."
    if "response_format" in request and fault != "ignores schema":
        answer = "{" + "\n" * 5000 if fault == "whitespace" else '{"seat": "Paris", "certainty": "sure"}'
        written = ("" if fault == "schema from the start" else f"Hm.{END_THINK}") + answer
    cut = len(written) > request["max_tokens"]
    reply = _parse(written[: request["max_tokens"]], thinks, cut, fault)
    reply.prompt_tokens = len(prompt)
    reply.output_tokens = 2 if fault == "empty engine" else min(len(written), request["max_tokens"])
    return reply


def _prompt(request, fault):
    kwargs = request.get("chat_template_kwargs", {})
    off = [
        name
        for name, switch in OFF_SWITCHES.items()
        if switch.items() <= request.items() and fault != f"ignores {name}"
    ]
    thinks = not off and not (len(kwargs) == 2 and not kwargs["thinking"])
    if fault == "off by default" or (fault == "no thought with tools" and "tools" in request):
        thinks = bool(kwargs.get("thinking"))
    prompt = "" if fault == "drops effort" else EFFORTS.get(request.get("reasoning_effort"), "")
    if fault != "drops tools" and (request.get("tool_choice") != "none" or fault == "ignores none"):
        prompt += "".join(json.dumps(tool["function"]) + "\n" for tool in request.get("tools", ()))
    for message in request["messages"]:
        text = message["content"][-3000:] if fault == "truncates" else message["content"]
        thought = "" if fault == "drops reasoning" else message.get("reasoning_content", "")
        result = "" if fault == "drops results" else text
        prompt += {
            "user": USER + text,
            "tool": f"{USER}<tool_result>{result}</tool_result>",
            "assistant": ASSISTANT + thought,
        }[message["role"]]
    return thinks, prompt + ASSISTANT + (THINK if thinks else END_THINK)


def _parse(written, thinks, cut, fault):
    thought, closed, answer = written.partition(END_THINK) if thinks else ("", True, written)
    if fault in ("leaks", "cannot think") or (fault == "schema from the start" and not closed):
        thought, answer = "", written
    elif fault == "swallows":
        thought, answer = thought + answer, ""
    elif not closed and not cut:
        answer = thought  # as the patches do
    calls = [
        Call(
            "run" if (name, fault) == ("bash", "invents a tool") else name,
            _arguments(body, fault),
            f"c{index}",
        )
        for index, (name, body) in enumerate(
            re.findall(rf'invoke name="(\w+)">(.*?)</{DSML}invoke', answer, re.S)
        )
    ]
    if fault == "no tool parser":
        calls = []
    else:
        cut &= not (fault == "closes a cut call" and DSML in answer)
        answer = answer.partition(f"\n\n<{DSML}")[0]
    finish = "length" if cut else "tool_calls" if calls else "stop"
    wrong = {"stop for a call": "tool_calls", "stop for length": "length"}
    return Reply(thought, answer, calls, "stop" if wrong.get(fault) == finish else finish)


def _arguments(body, fault):
    arguments = {}
    for key, is_text, value in re.findall(rf'name="(\w+)" string="(\w+)">(.*?)</{DSML}', body, re.DOTALL):
        value = {"strips": value.strip(), "mojibake": value.encode().decode("latin-1")}.get(fault, value)
        arguments[key] = value if is_text == "true" or fault == "all strings" else json.loads(value)
    return json.dumps(arguments)[: -1 if fault == "broken JSON" else None]
