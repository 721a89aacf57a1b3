"""What a request says about thinking, in every spelling. It is read before SGLang rewrites or drops it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .exchange import CURRENT, keep_with

TEMPLATE_SWITCHES = ("thinking", "enable_thinking")
TIERS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

_KWARGS = "chat_template_kwargs"
_SWITCHES = (
    *("thinking.type", "reasoning.enabled", "reasoning.enable", "enable_thinking"),
    *(f"{_KWARGS}.{key}" for key in TEMPLATE_SWITCHES),
)
_EFFORTS = (
    "reasoning_effort",
    "reasoning.effort",
    "reasoning.reasoning_effort",
    "output_config.effort",
    "thinking.effort",
    f"{_KWARGS}.reasoning_effort",
)
_TRUTH = {
    **dict.fromkeys(("true", "1", "yes", "y", "on", "enabled", "adaptive"), True),
    **dict.fromkeys(("false", "0", "no", "n", "off", "disabled"), False),
}
_TIER_ALIASES = {"ultra": "max", "off": "none"}  # some SGLang releases take these
_BUDGETS = frozenset(map(str, range(1, 101)))

Effort = str | float


@dataclass(frozen=True)
class Wish:
    """The fields that are set, by their dotted names, and not judged yet."""

    switches: dict[str, object]
    efforts: dict[str, object]
    stock_refusal: str | None = None

    @classmethod
    def of(cls, body: Mapping[str, Any]) -> "Wish":
        bare = {"thinking": body["thinking"]} if isinstance(body.get("thinking"), int | str) else {}
        return cls(bare | set_fields(body, _SWITCHES), set_fields(body, _EFFORTS))

    def switch(self) -> bool | None:
        named = {_truth(name, value): name for name, value in reversed(self.switches.items())}
        if len(named) > 1:
            raise ValueError(f"{named[True]} turns thinking on, and {named[False]} turns it off")
        return next(iter(named), None)

    def effort(self, takes_a_budget: bool = False) -> Effort | None:
        """With `takes_a_budget`, as for DeepSeek-V4.1, an effort may be a number from 1 to 100."""
        efforts = [
            int(str(value)) if takes_a_budget and str(value) in _BUDGETS else _effort(name, value)
            for name, value in self.efforts.items()
        ]
        return efforts[0] if efforts else None


def remember(body: Any, validate: Callable[[Any], Any]) -> Any:
    """A wrap validator that leaves the request's wish on it.

    Each API refuses some spellings that another takes. Whether that refusal stands depends on the
    model, which is not known here, so it is kept for later.
    """
    if not isinstance(body, dict):
        return validate(body)
    wish = Wish.of(body)
    try:
        request = validate(body)
    except ValueError as refusal:
        if not (wish.switches or wish.efforts):
            raise
        request = validate(_without_wish(body))
        wish = replace(wish, stock_refusal=str(refusal))
    request._sglrig_wish = wish
    keep_with(request)
    return request


def pass_on(request: Any, chat_request: Any) -> None:
    """/v1/responses and /v1/messages are served as a chat request, which lacks their own fields."""
    chat_request._sglrig_wish = request._sglrig_wish
    if (exchange := CURRENT.get()) and exchange.continues_an_answer:
        chat_request.continue_final_message = True
    if exchange and exchange.response_format and not chat_request.response_format:
        # Only a request's own validation can make the type that SGLang expects.
        validated = type(chat_request)(messages=[], response_format=exchange.response_format)
        chat_request.response_format = validated.response_format


def wish_of(request: Any) -> Wish:
    remembered: Wish | None = vars(request).get("_sglrig_wish")
    return remembered or Wish.of(vars(request))


def set_fields(body: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Returns those of the fields that are not null. A dot in a name leads one level down."""
    found = {}
    for name in names:
        field, _, key = name.partition(".")
        value = body.get(field)
        if value is not None and key:
            value = value.get(key) if isinstance(value, dict) else getattr(value, key, None)
        if value is not None:
            found[name] = value
    return found


def _without_wish(body: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in body.items() if key not in ("thinking", "reasoning_effort")}
    for field, _, effort in (name.partition(".") for name in _EFFORTS):
        if isinstance(rest.get(field), dict):
            rest[field] = {key: value for key, value in rest[field].items() if key != effort}
    return rest


def _truth(name: str, value: object) -> bool:
    truth = _TRUTH.get(str(value).strip().lower())
    if truth is None:
        choices = "enabled, adaptive or disabled" if name == "thinking.type" else "true or false"
        raise ValueError(f"{name} is {value!r:.40}: use {choices}")
    return truth


def _effort(name: str, value: object) -> Effort:
    text = str(value)
    if (tier := _TIER_ALIASES.get(text, text)) in TIERS:
        return tier
    if text.replace(".", "", 1).isdecimal() and float(text) < 1:
        return float(text)  # SGLang's own extension, for the templates that read it
    raise ValueError(f"{name} is {value!r:.40}: use one of {', '.join(TIERS)}")
