"""Gives one conversation one prompt, whichever API it came by, and however its client arranged it."""

from typing import Any

from .exchange import Json
from .python_encoder import tool_schemas
from .thinking import can_think, is_deepseek

_PRESERVE = "preserve_thinking"
_REMINDER = ("<system-reminder>", "</system-reminder>")


def take_over(server: Any) -> None:
    """Stops /v1/messages from writing earlier reasoning into the content, if the template reads it apart."""
    template = getattr(server.tokenizer_manager.tokenizer, "chat_template", None)
    if can_think(server) and "reasoning_content" in str(template):
        server.supports_native_reasoning_history = lambda: True


def arrange(server: Any, request: Any, tools: list[Json] | None, user_message: type) -> None:
    """`tools` are those that a chat template will print."""
    if not can_think(server):
        return
    messages = _results_after_their_calls([_parts_joined(message) for message in request.messages])
    if is_deepseek(server):
        messages = _calls_numbered(messages)
    else:
        messages = _reminders_in_results(messages)
        _keep_an_agents_reasoning(server, request)
        if all(message.role != "user" for message in messages):  # Qwen's template refuses that
            first = next((at for at, one in enumerate(messages) if one.role in ("assistant", "tool")), None)
            messages.insert(len(messages) if first is None else first, user_message(role="user", content=""))
        if tools:
            tools[:] = [{"type": "function", "function": schema} for schema in tool_schemas(tools)]
    request.messages = messages


def extended(message: Any, text: str) -> Any:
    """Returns the message with a paragraph more."""
    content = message.content or ""
    if isinstance(content, list):
        return message.model_copy(update={"content": [*content, _text_part(message, f"\n\n{text}")]})
    return message.model_copy(update={"content": f"{content}\n\n{text}"})


def _text_part(message: Any, text: str) -> Any:
    """Only a message's own validation can make the type that SGLang expects."""
    return type(message)(role=message.role, content=[{"type": "text", "text": text}]).content[0]


def _parts_joined(message: Any) -> Any:
    """Puts a blank line between texts. Each API and each template has a separator of its own, or none."""
    if not isinstance(message.content, list):
        return message
    parts: list[Any] = []
    for part in message.content:
        if part.type == "text" and parts and parts[-1].type == "text":
            parts[-1] = part.model_copy(
                update={"text": "\n\n".join(filter(None, (parts[-1].text, part.text)))}
            )
        else:
            parts.append(part)
    is_text = all(part.type == "text" for part in parts)
    return message.model_copy(update={"content": "".join(part.text for part in parts) if is_text else parts})


def _results_after_their_calls(messages: list[Any]) -> list[Any]:
    """A result carries no id in the prompt, so its place says which call it answers."""
    places: list[tuple[int, int]] = []
    calls: dict[str, tuple[int, int]] = {}
    for at, message in enumerate(messages):
        if message.role == "assistant":
            calls = {call.id: (at, rank) for rank, call in enumerate(message.tool_calls or (), start=1)}
        own = calls.get(message.tool_call_id) if message.role == "tool" else None
        places.append(own or (at, 0))
    return [messages[at] for at in sorted(range(len(messages)), key=places.__getitem__)]


def _calls_numbered(messages: list[Any]) -> list[Any]:
    """Gives the calls ids that rise, since `deepseek-recipe` sorts them by id and SGLang's are random."""
    numbered: list[Any] = []
    ids: dict[str, str] = {}
    for at, message in enumerate(messages):
        update: Json = {}
        if message.role == "assistant":
            calls = {f"call_{at}_{rank:06}": call for rank, call in enumerate(message.tool_calls or ())}
            ids = {call.id: new for new, call in calls.items()}
            if calls:
                update["tool_calls"] = [call.model_copy(update={"id": new}) for new, call in calls.items()]
        elif message.role == "tool" and message.tool_call_id in ids:
            update["tool_call_id"] = ids[message.tool_call_id]
        numbered.append(message.model_copy(update=update) if update else message)
    return numbered


def _keep_an_agents_reasoning(server: Any, request: Any) -> None:
    """Stops Qwen3.6's template from rewriting the prompt at each user's turn.

    It does so only if the client sends reasoning back, or each earlier turn would show an empty thought.
    """
    if request.tools and any(getattr(one, "reasoning_content", None) for one in request.messages):
        default = (getattr(server, "default_chat_template_kwargs", None) or {}).get(_PRESERVE, True)
        request.chat_template_kwargs = {_PRESERVE: default} | (request.chat_template_kwargs or {})


def _reminders_in_results(messages: list[Any]) -> list[Any]:
    """At a new user turn, Qwen's template may drop the reasoning of all the steps before it."""
    kept: list[Any] = []
    for message in messages:
        if message.role == "user" and kept and kept[-1].role == "tool" and _is_a_reminder(message.content):
            kept[-1] = extended(kept[-1], message.content.strip())
        else:
            kept.append(message)
    return kept


def _is_a_reminder(content: object) -> bool:
    text = content.strip() if isinstance(content, str) else ""
    return text.startswith(_REMINDER[0]) and text.endswith(_REMINDER[1])
