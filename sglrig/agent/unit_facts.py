"""What a unit says of itself, in one line of JSON that systemd ignores. It is all that `steps()` reads."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from sglrig.agent.flags import Flags, flag_value, flags_in
from sglrig.agent.messages import ListedWorker
from sglrig.agent.protocol import decode
from sglrig.agent.unit_files import private_variables, split

KEY = "X-Sglrig="
# These decide what a KV cache holds, or how it is laid out and sent. A backend may imply a page size.
_KV_FLAGS = (
    "model-path",
    "revision",
    "load-format",
    "json-model-override-args",
    "tokenizer-path",
    "lora-paths",
    "dtype",
    "quantization",
    "kv-cache-dtype",
    "quantization-param-path",
    "mamba-ssm-dtype",
    "page-size",
    "attention-backend",
    "prefill-attention-backend",
    "decode-attention-backend",
    "speculative-algorithm",
    "speculative-draft-model-path",
    "speculative-draft-model-revision",
    "disaggregation-transfer-backend",
)


@dataclass
class UnitFacts:
    fixed: dict[str, str] = field(default_factory=dict)  # a digest of each thing that only a restart changes
    user: str = ""
    worker: ListedWorker | None = None
    model: str = ""
    cards: list[int] = field(default_factory=list)
    kv_format: str = ""  # what must stay the same for a worker to go on exchanging KV caches with its peers
    router_url: str = ""  # smg's own
    sends_envelopes: bool = False
    holds_requests: bool = False  # while their workers restart
    tls_files: list[str] = field(default_factory=list)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def kv_format(sglang: str, program: str, flags: Flags) -> str:
    return digest([sglang, program, *(flag_value(flags, name) for name in _KV_FLAGS)])


@lru_cache
def facts_of(text: str) -> UnitFacts:
    _, found, rest = split(text)[0].partition(f"\n{KEY}")
    facts: UnitFacts = decode(UnitFacts, json.loads(rest.partition("\n")[0])) if found else _unstated(text)
    return facts


def restart_reason(old: str, new: str) -> str:
    """Says why a unit must restart to go from one text to the other. It is empty if a reload is enough."""
    pairs = [(facts_of(old).fixed, facts_of(new).fixed), (private_variables(old), private_variables(new))]
    changed = [name for was, now in pairs for name in was | now if was.get(name) != now.get(name)]
    for cause in ("runtime", "command", "text"):
        if cause in changed:
            return f"its {cause} changes"
    return f"its runtime and flags stay, but these change: {', '.join(changed)}" if changed else ""


def _unstated(text: str) -> UnitFacts:
    """Returns the facts of a unit without the line: a timer, a socket, or a service of format 1."""
    public = split(text)[0].replace(" \\\n    ", " ")
    lines = dict(re.findall(r"(?m)^(\w+)=(.*)", public))
    runtime, name = Path(lines.get("WorkingDirectory", "")).name, lines.get("SyslogIdentifier", "")
    facts = UnitFacts({"runtime": digest(runtime), "text": digest(public)}, lines.get("User", ""))
    quoted = re.findall(r'"((?:[^"\\]|\\.)*)"', lines.get("ExecStart", ""))
    words = [re.sub(r'\\(["\\])|([%$])\2', r"\1\2", word) for word in quoted]
    flags, role = flags_in(words), name.partition("-")[0]
    url = f"http://{flags.get('host')}:{flags.get('port')}"
    if role == "router":
        proxy: dict[str, Any] = next((json.loads(word) for word in words[:3] if word.startswith("{")), {})
        facts.router_url, facts.tls_files = url, proxy.get("tls", [])
        facts.sends_envelopes = proxy.get("envelope", False)
    elif role in ("prefill", "decode", "worker"):
        bootstrap = int(str(flags.get("disaggregation-bootstrap-port", 0))) or None
        facts.worker = ListedWorker(name, "both" if role == "worker" else role, url, bootstrap)
        facts.model = str(flag_value(flags, "served-model-name") or flags["model-path"])
        cards = "".join(re.findall(r'"CUDA_VISIBLE_DEVICES=(.*)"', public))
        facts.cards = [int(card) for card in cards.split(",") if card]
        facts.kv_format = kv_format(re.sub(r"-(cpu|cuda)-\w+$", "", runtime), Path(words[0]).name, flags)
    return facts
