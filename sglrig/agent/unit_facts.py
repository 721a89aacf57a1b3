"""Reads what a unit runs from its text, which is all that a host knows of a release."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sglrig.agent.messages import ListedWorker
from sglrig.agent.unit_files import private_variables, split

# systemd applies these to a running service when it reloads, or needs them only at the next start.
_WITHOUT_A_RESTART = re.compile(
    r"ExecStartPre|ExecStartPost|ExecStopPost|EnvironmentFile|After|Wants|RequiresMountsFor|Timeout.*|Restart.*"
)
# These decide what a KV cache holds, or how it is laid out and sent. A backend may imply a page size.
KV_FLAGS = (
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


@dataclass(frozen=True)
class UnitText:
    text: str

    def values(self, key: str) -> list[list[str]]:
        """Returns the quoted words of each line that has that key."""
        return [_words(value) for name, value in _lines(self.text) if name == key]

    @property
    def environment(self) -> dict[str, str]:
        public = dict(words[0].split("=", 1) for words in self.values("Environment"))
        return {**public, **private_variables(self.text)}

    @property
    def user(self) -> str:
        return dict(_lines(self.text)).get("User", "")

    @property
    def tls_files(self) -> list[str]:
        """Returns the router's certificate and key."""
        settings = (json.loads(word) for word in self.command[:3] if word.startswith("{"))
        return [path.replace("%%", "%").replace("$$", "$") for one in settings for path in one.get("tls", ())]

    @property
    def command(self) -> list[str]:
        return [word for words in self.values("ExecStart") for word in words]

    def flag(self, name: str) -> list[str]:
        """Returns the words after a flag, in whichever spelling argparse would take."""
        found: list[str] = []
        mine = False
        for word in self.command:
            typed, joined, value = word.partition("=")
            if word.startswith("--"):
                mine = len(typed) > 2 and f"--{name}".startswith(typed)
                found = [value] * bool(joined) if mine else found
            elif mine:
                found.append(word)
        return found

    @property
    def url(self) -> str:
        return f"http://{self.flag('host')[0]}:{self.flag('port')[0]}"

    @property
    def model_name(self) -> str:
        return " ".join(self.flag("served-model-name") or self.flag("model-path"))

    @property
    def sends_envelopes(self) -> bool:
        return any('"envelope": true' in word for word in self.command)

    @property
    def cards(self) -> set[str]:
        return set(filter(None, self.environment.get("CUDA_VISIBLE_DEVICES", "").split(",")))

    def worker(self, unit: str) -> ListedWorker | None:
        match = re.fullmatch(r"sglrig-((prefill|decode|worker)-\d+)\.service", unit)
        if not match:
            return None
        bootstrap = self.flag("disaggregation-bootstrap-port")
        role = "both" if match[2] == "worker" else match[2]
        return ListedWorker(match[1], role, self.url, int(bootstrap[0]) if bootstrap else None)

    @property
    def kv_format(self) -> list[object]:
        """Returns what must stay the same for the worker to go on exchanging KV caches with its peers."""
        program = Path(self.command[0])
        sglang = re.sub(r"-(cpu|cuda)-\w+$", "", program.parent.parent.name)
        return [sglang, program.name, *map(self.flag, KV_FLAGS)]

    def settings(self) -> dict[str, object]:
        """Returns all that is fixed while the unit's process runs, by name."""
        found: dict[str, list[str]] = {}
        for key, value in _lines(self.text):
            if key != "Environment" and not _WITHOUT_A_RESTART.fullmatch(key):
                found.setdefault(key, []).append(value)
        # The firewall's rules are loaded at the start, and last until the stop.
        rules = [json.loads(words[-1]) for words in self.values("ExecStartPre") if words[-3:-2] == ["close"]]
        return {**found, **self.environment, "firewall": [list(filter(None, one.values())) for one in rules]}


def restart_reason(old: str, new: str) -> str:
    """Says why a unit must restart to go from one text to the other. It is empty if a reload is enough."""
    if old == new:
        return ""
    was, now = UnitText(old).settings(), UnitText(new).settings()
    changed = [name for name in {**was, **now} if was.get(name) != now.get(name)]
    if "WorkingDirectory" in changed:
        return "its runtime changes"
    if "ExecStart" in changed:
        return "its command changes"
    return f"its runtime and flags stay, but these change: {', '.join(changed)}" if changed else ""


@lru_cache
def _lines(text: str) -> list[tuple[str, str]]:
    return re.findall(r"^(\w+)=(.*)$", split(text)[0].replace(" \\\n    ", " "), re.MULTILINE)


@lru_cache(maxsize=1024)
def _words(value: str) -> list[str]:
    """Undoes enough of the quoting to compare words, and to parse those that hold JSON."""
    return [re.sub(r'\\(["\\])', r"\1", word) for word in re.findall(r'"((?:[^"\\]|\\.)*)"', value)]
