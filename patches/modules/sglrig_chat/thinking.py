"""Decides once per request whether the model thinks: a switch, else an effort, else the server's default.

The decision is stored in `chat_template_kwargs`, under the names that DeepSeek and Qwen read, which
is where the prompt, the reasoning parser and the grammar gate all look.
"""

from typing import Any

from . import calls_or_json
from .exchange import exchange_of
from .switches import TEMPLATE_SWITCHES, Effort, Wish, wish_of

DEEPSEEK_V4 = "dsv4"
_BEGUN, _FLAG = "a task, or an answer that the client had begun", "the host's default-chat-template-kwargs"


def can_think(server: Any) -> bool:
    """`server` is SGLang's chat handler. Without a reasoning parser it could not tell thought from answer."""
    if not server.reasoning_parser:
        return False
    return (
        server.chat_encoding_spec == DEEPSEEK_V4 or server._get_reasoning_toggle_param() in TEMPLATE_SWITCHES
    )


def judged(server: Any, request: Any) -> tuple[bool | None, Effort | None]:
    """The request's switch and effort. A ValueError says why it must get a 400."""
    wish = wish_of(request)
    if not can_think(server):
        if wish.stock_refusal:
            raise ValueError(wish.stock_refusal)
        return None, None
    effort = wish.effort()
    if isinstance(effort, float) and server.chat_encoding_spec == DEEPSEEK_V4:
        raise ValueError(f"DeepSeek-V4 takes a named reasoning effort, such as low or high, and not {effort}")
    return wish.switch(), effort


def settle(server: Any, request: Any, envs: Any) -> None:
    switch, effort = judged(server, request)
    calls_or_json.note_the_tools(server, request)
    if not can_think(server):
        return
    flags = Wish.of({"chat_template_kwargs": getattr(server, "default_chat_template_kwargs", None)})
    default_effort = flags.effort()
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
    if server.chat_encoding_spec == DEEPSEEK_V4:
        tier = {"SGLANG_DSV4_REASONING_EFFORT": envs.SGLANG_DSV4_REASONING_EFFORT.get().strip()}
        efforts.append(Wish({}, tier).effort() if any(tier.values()) else None)
    request.reasoning_effort = next((one for one in efforts if _thinks_at(one) is thinks), None)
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
    if server.chat_encoding_spec == DEEPSEEK_V4 and request.task:
        return True
    if not (request.continue_final_message and request.messages):
        return False
    last = request.messages[-1]
    if last.role != "assistant" or last.reasoning_content or not isinstance(last.content, str):
        return False
    return bool(last.content) and "think>" not in last.content
