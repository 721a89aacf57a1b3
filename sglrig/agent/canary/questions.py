"""The canary's requests through the router. `verify` takes its first questions and the markers from here."""

import json
import time
from dataclasses import dataclass

from sglrig.agent.system import NO_ANSWER, Json, fetch

ANSWER_SECONDS = 8
BEHAVIOUR_SECONDS = 30
TRIES = 3
THINK_MARKERS = ("<think>", "</think>")
CALL_MARKERS = ("｜DSML｜", "<tool_call>", "<function=")
QUESTION = "What is the capital of France?"
ASK_WEATHER = "Use the tool to look up the weather in Paris."
_FEW_TOKENS, _USUAL_TOKENS = 16, 512  # of a probe of the pace, and of a thought with a call
_IN_WORDS = "the reply has no tool call"
_BAD_REPLY = (*NO_ANSWER, LookupError, TypeError, AttributeError)


def tool(name: str, description: str, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "parameters": schema | {"additionalProperties": False}}


WEATHER = tool("get_weather", "Look up the current weather in a city.", city={"type": "string"})


@dataclass(frozen=True)
class RouterClient:
    url: str
    model: str
    key: str

    def ask(self, text: str, seconds: float, **fields: object) -> Json:
        body = {"model": self.model, "messages": [{"role": "user", "content": text}], **fields}
        choice: Json = fetch(f"{self.url}/v1/chat/completions", body, seconds, key=self.key)["choices"][0]
        return choice

    def answer_fault(self) -> str | None:
        """Asks for two tokens, since the first is the prefill worker's. Raises TimeoutError."""
        try:
            self.ask(QUESTION, ANSWER_SECONDS, max_tokens=2)
        except TimeoutError:
            raise
        except _BAD_REPLY as error:
            return f"the request failed: {error}"
        return None

    def behaviour_faults(self, thinks: bool, calls_tools: bool) -> dict[str, str | None]:
        """Asks for a thought and a tool call, and returns the fault of each.

        A sound model may miss by chance, so there are several tries, and the last forces the call. The
        result is empty after a timeout, unless the model is just slow.
        """
        judges = {"thinking": _thinking_fault} if thinks else {}
        judges |= {"tool_call": _call_fault} if calls_tools else {}
        tools = {"tools": [{"type": "function", "function": WEATHER}]} if calls_tools else {}
        faults: dict[str, str | None] = {}
        for attempt in range(1, TRIES + 1) if judges else ():
            forced = {"tool_choice": "required"} if calls_tools and attempt == TRIES else {}
            try:
                choice = self.ask(ASK_WEATHER, BEHAVIOUR_SECONDS, max_tokens=2048, **tools, **forced)
                found = {name: judge(choice) for name, judge in judges.items()}
            except TimeoutError:
                return self._faults_if_slow(thinks, tools)
            except _BAD_REPLY as error:
                found = dict.fromkeys(judges, f"the request failed: {error}")
            # A forced call takes another way through the server, so it excuses only an answer in words.
            if forced and faults["tool_call"] not in (None, _IN_WORDS):
                found["tool_call"] = faults["tool_call"]
            faults = {name: faults.get(name, fault) and fault for name, fault in found.items()}
            if not any(faults.values()):
                break
        return faults

    def _faults_if_slow(self, thinks: bool, tools: Json) -> dict[str, str | None]:
        """Judges a few tokens, if their pace explains why a whole reply was late. Otherwise it is empty."""
        started = time.monotonic()
        try:
            choice = self.ask(ASK_WEATHER, BEHAVIOUR_SECONDS, max_tokens=_FEW_TOKENS, **tools)
            is_slow = (time.monotonic() - started) / _FEW_TOKENS * _USUAL_TOKENS > BEHAVIOUR_SECONDS
            writes = any(
                (choice["message"].get(name) or "").strip() for name in ("reasoning_content", "content")
            ) or choice["message"].get("tool_calls")
        except _BAD_REPLY:
            return {}
        if not (is_slow and writes):
            return {}
        return {"answer": None} | ({"thinking": _thinking_fault(choice)} if thinks else {})


def _thinking_fault(choice: Json) -> str | None:
    thought, content = (choice["message"].get(name) or "" for name in ("reasoning_content", "content"))
    if any(marker in content for marker in THINK_MARKERS):
        return "the content holds a think marker"
    if not thought.strip():
        return "the reply has no reasoning"
    return "the answer only repeats the thought" if thought.strip() == content.strip() else None


def _call_fault(choice: Json) -> str | None:
    message = choice["message"]
    if any(marker in (message.get("content") or "") for marker in CALL_MARKERS):
        return "the content holds a tool call marker"
    if not message.get("tool_calls"):
        return _IN_WORDS
    try:
        call = message["tool_calls"][0]["function"]
        sound = call["name"] == WEATHER["name"] and "paris" in json.loads(call["arguments"])["city"].lower()
    except (ValueError, LookupError, TypeError, AttributeError):
        sound = False
    return None if sound and choice["finish_reason"] == "tool_calls" else "the call is malformed"
