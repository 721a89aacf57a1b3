"""Makes SGLang's Python encoder for DeepSeek-V4 write the prompt that DeepSeek's own encoder writes."""

from typing import Any

Message = dict[str, Any]


def tool_schemas(tools: list[Message]) -> list[Message]:
    return [
        {
            "name": function["name"],
            "description": function.get("description") or "",
            "parameters": function.get("parameters") or {},
        }
        for function in (tool["function"] for tool in tools)
    ]


def call_template(template: str, call: Message) -> str:
    """A call without arguments has no line for them."""
    return template.replace("{arguments}\n", "") if call["arguments"] == {} else template


def assistant_follows(messages: list[Message], index: int) -> bool:
    """The encoder opens an assistant turn after a user's only, and each one needs its opening."""
    if index + 1 == len(messages):
        return bool(messages[index]["role"] == "system")
    return messages[index]["role"] in ("system", "assistant") and messages[index + 1]["role"] == "assistant"
