"""Gives a chat template the nearest effort that it knows. Qwen3.8's refuses `high`, which agents send."""

from typing import Any

from jinja2 import TemplateError

from .switches import TIERS, Effort

_THINKING_TIERS = TIERS[1:]


def nearest(server: Any, effort: Effort | None) -> Effort | None:
    """Returns the weakest known tier that is at least the effort, or else the strongest."""
    if effort not in _THINKING_TIERS:
        return effort
    if "_sglrig_tiers" not in vars(server):
        tokenizer = server.tokenizer_manager.tokenizer
        server._sglrig_tiers = [tier for tier in _THINKING_TIERS if _renders(tokenizer, tier)]
    known: list[str] = server._sglrig_tiers or [effort]
    return next((tier for tier in known if TIERS.index(tier) >= TIERS.index(effort)), known[-1])


def _renders(tokenizer: Any, tier: str) -> bool:
    try:
        tokenizer.apply_chat_template(
            [{"role": "user", "content": "Hi"}], tokenize=False, reasoning_effort=tier
        )
    except (TemplateError, ValueError, TypeError):
        return False
    return True
