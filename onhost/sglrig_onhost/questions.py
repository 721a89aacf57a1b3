"""The canary's requests through the router."""

import json
from dataclasses import dataclass

from sglrig_onhost.host import NO_ANSWER, Json, fetch

ANSWER_SECONDS = 8
BEHAVIOUR_SECONDS = 30
TRIES = 3
_MARKERS = ("<think>", "</think>", "｜DSML｜", "<tool_call>")
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = {"name": "get_weather", "description": "Look up the weather in a city.", "parameters": _CITY}


@dataclass(frozen=True)
class Router:
    url: str
    model: str
    key: str

    def ask(self, text: str, seconds: float, **fields: object) -> Json:
        body = {"model": self.model, "messages": [{"role": "user", "content": text}], **fields}
        choice: Json = fetch(f"{self.url}/v1/chat/completions", body, seconds, key=self.key)["choices"][0]
        return choice

    def answer_fault(self) -> str | None:
        """Two tokens, since the first is the prefill worker's. Raises TimeoutError."""
        try:
            self.ask("Hello.", ANSWER_SECONDS, max_tokens=2)
        except TimeoutError:
            raise
        except (*NO_ANSWER, LookupError, TypeError) as error:
            return f"the request failed: {error}"
        return None

    def behaviour_faults(self, thinks: bool, calls_tools: bool) -> dict[str, str | None]:
        """A sound model may miss by chance, so the last try forces the call. Empty if no reply came."""
        faults: dict[str, str | None] = {}
        for attempt in range(1, TRIES + 1):
            tools = {"tools": [{"type": "function", "function": _WEATHER}]} if calls_tools else {}
            forced = {"tool_choice": "required"} if calls_tools and attempt == TRIES else {}
            try:
                choice = self.ask(
                    "Look up the weather in Paris.", BEHAVIOUR_SECONDS, max_tokens=2048, **tools, **forced
                )
            except NO_ANSWER:
                return {}
            found = {"thinking": _thinking_fault(choice)} if thinks else {}
            found |= {"tool_call": _call_fault(choice)} if calls_tools else {}
            # A forced call takes another way through the server, so it excuses only an answer in words.
            if forced and faults["tool_call"] not in (None, _IN_WORDS):
                found["tool_call"] = faults["tool_call"]
            faults = {name: faults.get(name, fault) and fault for name, fault in found.items()}
            if not any(faults.values()):
                break
        return faults


_IN_WORDS = "the reply has no tool call"


def _thinking_fault(choice: Json) -> str | None:
    thought, content = (choice["message"].get(name) or "" for name in ("reasoning_content", "content"))
    if any(marker in content for marker in _MARKERS[:2]):
        return "the content holds a think marker"
    if not thought.strip():
        return "the reply has no reasoning"
    return "the answer only repeats the thought" if thought.strip() == content.strip() else None


def _call_fault(choice: Json) -> str | None:
    message = choice["message"]
    if any(marker in (message.get("content") or "") for marker in _MARKERS[2:]):
        return "the content holds a tool call marker"
    if not message.get("tool_calls"):
        return _IN_WORDS
    try:
        call = message["tool_calls"][0]["function"]
        sound = call["name"] == _WEATHER["name"] and "paris" in json.loads(call["arguments"])["city"].lower()
    except (ValueError, LookupError, TypeError, AttributeError):
        sound = False
    return None if sound and choice["finish_reason"] == "tool_calls" else "the call is malformed"
