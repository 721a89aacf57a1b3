"""Decides once per request whether the model thinks: a switch, else an effort, else the server's default.

The decision is stored in `chat_template_kwargs`, under the names that DeepSeek and Qwen read, which
is where the prompt, the reasoning parser and the grammar gate all look.
"""

from functools import cache
from pathlib import Path
from typing import Any

from . import calls_or_json, template_efforts
from .exchange import exchange_of
from .switches import TEMPLATE_SWITCHES, Effort, Wish, wish_of

V4, V41 = "dsv4", "dsv41"
_EFFORT_VARIABLES = {V4: "SGLANG_DSV4_REASONING_EFFORT", V41: "SGLANG_DSV41_REASONING_EFFORT"}
_BEGUN, _FLAG = "a task, or an answer that the client had begun", "the host's default-chat-template-kwargs"


def is_deepseek(server: Any) -> bool:
    """Whether the model is V4, or V4.1 on a release that encodes it with `deepseek-recipe`."""
    return server.chat_encoding_spec == V4 or (server.chat_encoding_spec == V41 and _has_the_recipe())


@cache
def _has_the_recipe() -> bool:
    return Path(__file__).parents[1].joinpath("parser", "deepseek_recipe_renderer.py").exists()


def can_think(server: Any) -> bool:
    """`server` is SGLang's chat handler. Without a reasoning parser it could not tell thought from answer."""
    if not server.reasoning_parser:
        return False
    return is_deepseek(server) or server._get_reasoning_toggle_param() in TEMPLATE_SWITCHES


def judged(server: Any, request: Any) -> tuple[bool | None, Effort | None]:
    """The request's switch and effort. A ValueError says why it must get a 400."""
    wish = wish_of(request)
    if not can_think(server):
        if wish.stock_refusal:
            raise ValueError(wish.stock_refusal)
        return None, None
    effort = wish.effort(server.chat_encoding_spec == V41)
    if isinstance(effort, float) and server.chat_encoding_spec == V4:
        raise ValueError(f"DeepSeek-V4 takes a named reasoning effort, such as low or high, and not {effort}")
    return wish.switch(), effort


def settle(server: Any, request: Any, envs: Any) -> None:
    switch, effort = judged(server, request)
    calls_or_json.note_the_tools(server, request)
    if not can_think(server):
        return
    flags = Wish.of({"chat_template_kwargs": getattr(server, "default_chat_template_kwargs", None)})
    default_effort = flags.effort(server.chat_encoding_spec == V41)
    wish, variable = wish_of(request), envs.SGLANG_DEFAULT_THINKING
    votes = (
        (next(iter(wish.switches), ""), switch),
        (next(iter(wish.efforts), ""), _thinks_at(effort)),
        (_BEGUN, False if _prompt_ends_elsewhere(server, request) else None),
        (_FLAG, flags.switch()),
        (_FLAG, _thinks_at(default_effort)),
        ("the host's SGLANG_DEFAULT_THINKING", bool(variable.get()) if variable.is_set() else None),
        ("default", True),
    )
    setting, thinks = next(vote for vote in votes if vote[1] is not None)

    efforts = [effort, default_effort]
    if name := _EFFORT_VARIABLES.get(server.chat_encoding_spec):
        tier = (getattr(envs, name).get() or "").strip()
        efforts.append(Wish({}, {name: tier}).effort(server.chat_encoding_spec == V41) if tier else None)
    chosen = next((one for one in efforts if _thinks_at(one) is thinks), None)
    request.reasoning_effort = chosen if is_deepseek(server) else template_efforts.nearest(server, chosen)
    kwargs = {**(request.chat_template_kwargs or {}), **dict.fromkeys(TEMPLATE_SWITCHES, thinks)}
    kwargs.pop("reasoning_effort", None)
    request.chat_template_kwargs = kwargs
    if exchange := exchange_of(request):
        setting = _BEGUN if exchange.continues_an_answer else setting
        exchange.remarks |= {"thinking_set_by": setting, "effort": request.reasoning_effort}


def _thinks_at(effort: Effort | None) -> bool | None:
    return None if effort is None else effort != "none"


def _prompt_ends_elsewhere(server: Any, request: Any) -> bool:
    """A quick task, or an answer that the client has begun, leaves no place for a thought."""
    if is_deepseek(server) and request.task:
        return True
    if not (request.continue_final_message and request.messages):
        return False
    last = request.messages[-1]
    if last.role != "assistant" or last.reasoning_content or not isinstance(last.content, str):
        return False
    return bool(last.content) and "think>" not in last.content
