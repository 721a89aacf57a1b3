"""Decides once per request whether the model thinks: a switch, else an effort, else the server's default.

The decision is stored in `chat_template_kwargs`, under the names that DeepSeek and Qwen read, which
is where the prompt, the reasoning parser and the grammar gate all look.
"""

from collections.abc import Mapping
from typing import Any

TEMPLATE_SWITCHES = ("thinking", "enable_thinking")
_THINKING_TYPES = {"enabled": True, "adaptive": True, "disabled": False}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}

Kwargs = Mapping[str, Any] | None


def record_switch(body: dict[str, Any]) -> None:
    """Copies a raw request's switch, however it is spelled, into its `chat_template_kwargs`.

    This runs before SGLang turns an effort into the same keys, so that a switch outranks an effort.
    """
    kwargs = body.get("chat_template_kwargs")
    if not isinstance(kwargs, dict | None):
        return  # validation will reject it
    switches = {
        "thinking.type": _THINKING_TYPES.get(str(_member(body, "thinking", "type"))),
        "reasoning.enabled": _truth(_member(body, "reasoning", "enabled")),
        **{f"chat_template_kwargs.{key}": _truth((kwargs or {}).get(key)) for key in TEMPLATE_SWITCHES},
    }
    on = [name for name, value in switches.items() if value is True]
    off = [name for name, value in switches.items() if value is False]
    if on and off:
        raise ValueError(f"{on[0]} turns thinking on, and {off[0]} turns it off")
    if on or off:
        body["chat_template_kwargs"] = _with_decision(kwargs, bool(on))


def settle(kwargs: Kwargs, effort: object, server_kwargs: Kwargs, server_default: bool) -> dict[str, Any]:
    """The request's `chat_template_kwargs`, with the decision in them."""
    votes = (
        _switch(kwargs),
        _effort_thinks(effort),
        _effort_thinks((kwargs or {}).get("reasoning_effort")),
        _switch(server_kwargs),
        _effort_thinks((server_kwargs or {}).get("reasoning_effort")),
    )
    return _with_decision(kwargs, next((vote for vote in votes if vote is not None), server_default))


def _with_decision(kwargs: Kwargs, thinks: bool) -> dict[str, Any]:
    return {**(kwargs or {}), **dict.fromkeys(TEMPLATE_SWITCHES, thinks)}


def _switch(kwargs: Kwargs) -> bool | None:
    values = (_truth((kwargs or {}).get(key)) for key in TEMPLATE_SWITCHES)
    return next((value for value in values if value is not None), None)


def _effort_thinks(effort: object) -> bool | None:
    return None if effort is None else effort != "none"


def _truth(value: object) -> bool | None:
    return _TRUTH.get(str(value).strip().lower())


def _member(body: Mapping[str, Any], field: str, key: str) -> object:
    value = body.get(field)
    return value.get(key) if isinstance(value, dict) else None
