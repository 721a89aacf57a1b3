"""The three APIs' wire formats: any request to chat's form, and a Reply to each API's."""

import json
from contextlib import suppress

from sglrig_stand_in.chat import Json, Reply

PATHS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "messages"}
Forms = tuple[Json, list[Json]]  # the whole body, and the events of a stream


def as_chat(api: str, body: Json) -> Json:
    if api == "responses":
        messages = [
            item if "role" in item else {"role": "tool", "content": item["output"]}
            for item in body["input"]
            if item.get("type") != "function_call"
        ]
        tools = [{"name": tool["name"]} | tool for tool in body.get("tools", [])]
    elif api == "messages":
        messages = [
            turn
            if isinstance(turn["content"], str)
            else {"role": "tool", "content": turn["content"][0]["content"]}
            for turn in body["messages"]
            if turn["role"] == "user"
        ]
        tools = [tool | {"parameters": tool["input_schema"]} for tool in body.get("tools", [])]
    else:
        return body
    return body | {"messages": messages, "tools": [{"function": tool} for tool in tools], "max_tokens": 4096}


def chat(reply: Reply) -> Forms:
    calls = [
        {"index": index, "id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
        for index, call in enumerate(reply.calls)
    ]
    message = {"reasoning_content": reply.reasoning, "content": reply.content, "tool_calls": calls}
    usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.output_tokens}
    events: list[Json] = [{"choices": [{"delta": {key: value}}]} for key, value in message.items()]
    events += [{"choices": [{"delta": {}, "finish_reason": reply.finish}]}, {"choices": [], "usage": usage}]
    return {"choices": [{"message": message, "finish_reason": reply.finish}], "usage": usage}, events


def responses(reply: Reply) -> Forms:
    items = [
        {"type": "reasoning", "content": [{"text": reply.reasoning}]},
        {"type": "message", "content": [{"text": reply.content}]},
        *(
            {"type": "function_call", "name": call.name, "arguments": call.arguments, "call_id": call.id}
            for call in reply.calls
        ),
    ]
    body = {"status": "completed", "output": items}
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    return body, [*events, {"type": "response.completed", "response": body}]


def messages(reply: Reply) -> Forms:
    blocks: list[Json] = [
        {"type": "thinking", "thinking": reply.reasoning},
        {"type": "text", "text": reply.content},
    ]
    events: list[Json] = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate(blocks)
    ]
    for index, call in enumerate(reply.calls, start=len(blocks)):
        use: Json = {"type": "tool_use", "name": call.name, "id": call.id, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        events.append({"type": "content_block_start", "index": index, "content_block": use})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        blocks.append(dict(use))
        with suppress(ValueError):  # a call that was cut short has no input
            blocks[-1]["input"] = json.loads(call.arguments)
    ending = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    return {"content": blocks} | ending, [
        *events,
        {"type": "message_delta", "delta": ending},
        {"type": "message_stop"},
    ]


FORMS = {"chat": chat, "responses": responses, "messages": messages}


def sse(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()
