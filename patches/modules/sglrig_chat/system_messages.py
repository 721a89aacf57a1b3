"""Keeps each system or developer message in its place, so that none is lost and the prefix cache holds."""

from itertools import takewhile
from typing import Any

from . import conversation
from .thinking import V41, can_think, is_deepseek

_ROLES = ("system", "developer")


def take_over(server: Any) -> None:
    """Stops /v1/responses and /v1/messages from moving them. A template that has its own form keeps it."""
    conversation.take_over(server)
    if can_think(server) and server.chat_encoding_spec == V41:  # its encoder writes them where they stand
        server.supports_inline_system = True
    server._sglrig_places_system = can_think(server) and not getattr(server, "supports_inline_system", False)
    if server._sglrig_places_system:
        server.supports_inline_system = True


def place(server: Any, request: Any, user_message: type, tools: list[Any] | None = None) -> None:
    """Those before the first turn become one system message. A later one becomes user text."""
    conversation.arrange(server, request, tools, user_message)
    if not server._sglrig_places_system:
        return
    leading = list(takewhile(lambda message: message.role in _ROLES, request.messages))
    placed = [_merged(leading)] if leading else []
    for message in request.messages[len(leading) :]:
        if message.role not in _ROLES or message.tools or not _is_text(message):
            placed.append(message)
        elif text := _text(message):
            reminder = f"<system-reminder>{text}</system-reminder>"
            if placed[-1].role == "tool" and not is_deepseek(server):
                # At a new user turn, Qwen's template may drop the reasoning of all the steps before it.
                placed[-1] = conversation.extended(placed[-1], reminder)
            else:
                placed.append(user_message(role="user", content=reminder))
    if all(map(_is_text, leading)):
        request.messages = placed


def _merged(leading: list[Any]) -> Any:
    changes: dict[str, object] = {"role": "system"}
    if len(leading) > 1 or not isinstance(leading[0].content, str):
        changes["content"] = "\n\n".join(filter(None, map(_text, leading)))
    if tools := [tool for message in leading for tool in message.tools or []]:
        changes["tools"] = tools
    return leading[0].model_copy(update=changes)


def _is_text(message: Any) -> bool:
    return not isinstance(message.content, list) or all(part.type == "text" for part in message.content)


def _text(message: Any) -> str:
    if isinstance(message.content, list):
        return "\n\n".join(part.text for part in message.content if part.type == "text")
    return message.content or ""
