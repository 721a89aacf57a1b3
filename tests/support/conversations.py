"""One conversation, in the form of each API."""

import json

from sglrig.series.cases import body_for

PNG = "AAAA"


def conversation(random, turns):
    """Returns its steps: user text, and an assistant's turn with the results of its calls."""

    def texts():
        parts = [f"text {random.randrange(999)}" for _ in range(random.randint(1, 2))]
        return parts + [None] * (random.random() < 0.2)  # None is an image

    steps = [] if random.random() < 0.2 else [{"user": texts()}]
    for turn in range(turns):
        ids = [f"call_{random.getrandbits(32):x}" for _ in range(random.randint(0, 3))]
        calls = [(id_, {"command": f"ls {n}", "timeout": n}) for n, id_ in enumerate(ids)]
        results = [(id_, texts()) for id_, _ in random.sample(calls, len(calls))]
        steps.append({"thought": f"thought {turn}", "said": "Looking.", "calls": calls, "results": results})
        if calls and random.random() < 0.3:
            steps[-1]["reminder"] = "Mind the rules."
        if not calls or random.random() < 0.2:
            steps.append({"user": texts()})
    return steps


def request_for(api, steps):
    return body_for(
        api, {"chat": _chat, "responses": _responses, "messages": _messages}[api](steps), True, False
    )


def _chat(steps):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}

    def parts(texts):
        return [{"type": "text", "text": text} if text else image for text in texts]

    messages = [{"role": "system", "content": parts(["RULES", "MORE"])}]
    for step in steps:
        if "user" in step:
            messages.append({"role": "user", "content": parts(step["user"])})
            continue
        calls = [
            {"id": id_, "type": "function", "function": {"name": "bash", "arguments": json.dumps(given)}}
            for id_, given in step["calls"]
        ]
        said = {"role": "assistant", "content": step["said"], "reasoning_content": step["thought"]}
        messages.append(said | ({"tool_calls": calls} if calls else {}))
        messages += [{"role": "system", "content": step["reminder"]}] if "reminder" in step else []
        messages += [
            {"role": "tool", "tool_call_id": id_, "content": parts(one)} for id_, one in step["results"]
        ]
    return {"messages": messages}


def _responses(steps):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}

    def parts(texts, kind="input_text"):
        return [{"type": kind, "text": text} if text else image for text in texts]

    items = [{"role": "developer", "content": "MORE"}]
    for step in steps:
        if "user" in step:
            items.append({"type": "message", "role": "user", "content": parts(step["user"])})
            continue
        items += [
            {"type": "reasoning", "summary": [], "content": parts([step["thought"]], "reasoning_text")},
            {"role": "assistant", "phase": "commentary", "content": parts([step["said"]], "output_text")},
        ]
        items += [
            {"type": "function_call", "call_id": id_, "name": "bash", "arguments": json.dumps(given)}
            for id_, given in step["calls"]
        ]
        items += [{"role": "developer", "content": step["reminder"]}] if "reminder" in step else []
        items += [
            {"type": "function_call_output", "call_id": id_, "output": parts(one)}
            for id_, one in step["results"]
        ]
    return {"instructions": "RULES", "input": items}


def _messages(steps):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}

    def parts(texts):
        return [{"type": "text", "text": text} if text else image for text in texts]

    messages = []
    for step in steps:
        if "user" in step:
            messages.append({"role": "user", "content": parts(step["user"])})
            continue
        calls = [
            {"type": "tool_use", "id": id_, "name": "bash", "input": given} for id_, given in step["calls"]
        ]
        thought = {"type": "thinking", "thinking": step["thought"], "signature": ""}
        messages.append({"role": "assistant", "content": [thought, *parts([step["said"]]), *calls]})
        blocks = parts(
            [f"<system-reminder>{step['reminder']}</system-reminder>"] if "reminder" in step else []
        )
        blocks += [
            {"type": "tool_result", "tool_use_id": id_, "content": parts(one)} for id_, one in step["results"]
        ]
        messages += [{"role": "user", "content": blocks}] if blocks else []
    return {"system": parts(["x-anthropic-billing-header: cch=1;", "RULES", "MORE"]), "messages": messages}
