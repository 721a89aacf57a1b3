"""The further questions that tell one cause from another. Each is asked at most once."""

from dataclasses import dataclass, replace

from sglrig.agent.canary.questions import QUESTION, THINK_MARKERS
from sglrig.verify.checks.base import MAX_TOKENS, ON, Check, user
from sglrig.verify.contact import Contact
from sglrig.verify.exchange import PATHS, Exchange
from sglrig.verify.key import excerpt
from sglrig.verify.replies import Json
from sglrig.verify.sampling import run_check

_DEEPSEEK = f"<｜begin▁of▁sentence｜><｜User｜>{QUESTION}<｜Assistant｜><think>"
_CHATML = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n<think>\n"
_ENDS = ("<｜end▁of▁sentence｜>", "<|im_end|>")


@dataclass(frozen=True)
class Raw:
    """What the model writes after `<think>`, past every template and parser."""

    exchange: Exchange
    text: str

    @property
    def empty(self) -> bool:
        rest = self.text
        for marker in (*THINK_MARKERS, *_ENDS):
            rest = rest.replace(marker, "")
        return not rest.strip()

    @property
    def thinks_and_answers(self) -> bool:
        thought, _, answer = self.text.partition("</think>")
        return bool(thought.strip() and answer.strip())

    def __str__(self) -> str:
        return f"raw {self.exchange.path}, after <think>: {excerpt(self.text)}"


class Inquiry:
    def __init__(self, contact: Contact) -> None:
        self.contact, self.settings = contact, contact.blank.settings
        self._asked: dict[str, Exchange] = {}

    async def _once(self, path: str, body: Json) -> Exchange:
        if path not in self._asked:
            self._asked[path] = await self.contact.blank.server.ask(path, body)
        return self._asked[path]

    async def raw(self) -> Raw | None:
        model, settings = self.contact.blank.expected.model, self.settings
        names = f"{model} {settings.model_path} {settings.reasoning_parser} {settings.tool_call_parser}"
        prompt = _DEEPSEEK if "deepseek" in names.lower() else _CHATML
        exchange, most = None, MAX_TOKENS // 4
        whole = {"skip_special_tokens": False} if settings.engine == "SGLang" else {}
        if whole:
            sampling = {"max_new_tokens": most} | whole
            exchange = await self._once("/generate", {"text": prompt, "sampling_params": sampling})
        if not exchange or exchange.status == 404:  # sglrig's proxy has no /generate
            body = {"model": model, "prompt": prompt, "max_tokens": most} | whole
            exchange = await self._once("/v1/completions", body)
        match exchange.document:
            case {"text": str(text)} | {"choices": [{"text": str(text)}, *_]}:
                return Raw(exchange, text)
        return None

    async def asked_to_think(self) -> Exchange:
        body = {"model": self.contact.blank.expected.model, "messages": [user(QUESTION)], "max_tokens": 256}
        return await self._once(PATHS["chat"], body | ON)

    async def on_the_worker(self, check: Check) -> tuple[bool, str]:
        """Whether the check passes without the router, and the line that says so."""
        if not self.contact.worker:
            hint = "this is a router, which may be the cause: --worker URL compares it with a worker"
            return False, hint if self.contact.is_router else ""
        result = await run_check(check, replace(self.contact.blank, server=self.contact.worker), samples=1)
        if result.exchange and result.exchange.status == 403:
            return (
                False,
                f"the worker {self.contact.worker.address.url} serves only root, so it was not compared",
            )
        verdict = "passes" if result.status == "pass" else f"does not pass either: {result.detail}"
        return result.status == "pass", f"the worker {self.contact.worker.address.url} {verdict}"

    def setting(self, name: str) -> str:
        value = getattr(self.settings, name)
        shown = excerpt(value, 100) if value else "not set"
        return f"{self.settings.engine}'s {name}: {shown}" if self.settings.engine else ""
