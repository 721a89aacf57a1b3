"""Takes out of a plan or a unit each value of a variable or a flag that is not known to be harmless."""

import re
from typing import Any

from sglrig.agent import layout
from sglrig.agent.flags import words_of
from sglrig.agent.unit_files import private_variables, without_values
from sglrig.cli.report.redaction import MASK
from sglrig.plan.secrets import holds_a_secret, is_secret
from sglrig.plan.units.hardening import CACHE_VARIABLES

_OF_THE_STACK = re.compile(r"(SGLANG|SGLRIG|NCCL|CUDA|MC|GLOO|UCX|OMP|(PY)?TORCH\w*|TRITON|FLASHINFER)_\w+")
_NUMBERS = re.compile(r"(?i)[\d., -]*|true|false")
_WITH_WORDS = {
    *CACHE_VARIABLES,
    *("PATH", "CUDA_HOME", "CUDA_DEVICE_ORDER", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "NCCL_DEBUG"),
    *(
        "NCCL_P2P_LEVEL",
        "PYTORCH_CUDA_ALLOC_CONF",
        "RUST_LOG",
        "SGLANG_SM120_FLASHMLA_BACKEND",
        "SGLRIG_KERNELS",
        "SGLRIG_KERNELS_AMPERE",
    ),
    *("HF_HUB_OFFLINE", "MAX_JOBS"),
}
_PLAIN = re.compile(r"[\w./:,+-]*")  # a name, a number or a path, and so no JSON, query or sentence


class Withheld:
    """Masks documents, and remembers the values, which the logs may have too."""

    def __init__(self) -> None:
        self.values: list[str] = []

    def masked(self, document: Any, key: str = "") -> Any:
        if key == "env" and isinstance(document, dict):
            return {name: self._variable(name, str(value)) for name, value in document.items()}
        if key == "argv" and isinstance(document, list):
            return self._command(list(map(str, document)))
        if key == "flags" and isinstance(document, dict):
            return self._command(words_of(document))
        if key == "notifications" and isinstance(document, dict):
            urls = filter(None, [*document["urls"], document["heartbeat"]])
            return [url if url.endswith("://...") else self._withhold(url) for url in urls]
        if isinstance(document, dict):
            return {name: self.masked(value, name) for name, value in document.items()}
        if isinstance(document, list | tuple):
            return [self.masked(one) for one in document]
        is_a_unit = isinstance(document, str) and document.startswith(layout.MARK)
        return self._unit(document) if is_a_unit else document

    def _variable(self, name: str, value: str) -> str:
        is_known = name in _WITH_WORDS or (_OF_THE_STACK.fullmatch(name) and _NUMBERS.fullmatch(value))
        return value if is_known and not (is_secret(name) or holds_a_secret(value)) else self._withhold(value)

    def _command(self, argv: list[str]) -> list[str]:
        words, flag = [], ""
        for word in argv:
            joined = ""
            if word.startswith("--"):
                flag, sign, word = word.partition("=")
                joined = flag + sign
            is_plain = _PLAIN.fullmatch(word) and not (is_secret(flag) or holds_a_secret(word))
            words.append(joined + (word if is_plain or not (word and flag) else self._withhold(word)))
        return words

    def _unit(self, text: str) -> str:
        """Leaves its command out, since the plan has the same."""
        for name, value in private_variables(text).items():
            self._variable(name, value)
        shown = re.sub(r"(?m)^ExecStart=.*(\n    .*)*", "ExecStart=...", without_values(text))
        return re.sub(r'(?m)^Environment="(\w+)=(.*)"$', self._line, shown)

    def _line(self, line: re.Match[str]) -> str:
        return f'Environment="{line[1]}={self._variable(line[1], line[2])}"'

    def _withhold(self, value: str) -> str:
        self.values += [value, *re.findall(r"://[^/\s:]*:([^/\s]+)@", value)]
        return MASK
