"""How models write a tool call."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from .scanner import Tags

DSML_MARKER = "｜DSML｜"


@dataclass(frozen=True)
class CallFormat:
    marker: str  # text that occurs in markup only
    block: str
    call: str
    call_heading: re.Pattern[str]  # from `call` to the next ">"
    parameter: str
    parameter_heading: re.Pattern[str]
    parameter_end: str
    call_end: str
    block_end: str
    values_on_own_lines: bool = False

    @property
    def is_reserved(self) -> bool:
        """Whether its tags hold a special token. Qwen's are words that any XML file may hold."""
        return self.marker.startswith(DSML_MARKER)

    @cached_property
    def openings(self) -> Tags:
        """How its tags begin in prose, misspelt ones too."""
        if self.is_reserved:
            return Tags(f"<{self.marker}", f"</{self.marker}")
        return Tags("<t", "</t", "<o", self.call)

    @cached_property
    def block_tags(self) -> Tags:
        return Tags(self.block, self.block_end)

    @cached_property
    def inside_a_call(self) -> Tags:
        return Tags(self.parameter, self.call_end, self.block_end, self.call)

    @cached_property
    def inside_a_value(self) -> Tags:
        if self.is_reserved:
            return self.openings
        return Tags(self.parameter, self.parameter_end, self.call_end, self.block_end)

    @cached_property
    def usual_value_ends(self) -> tuple[str, str]:
        """A closing tag before the next parameter, and one before the next call."""
        next_call = self.call if self.is_reserved else f"{self.block_end}\n{self.block}"
        return (
            f"{self.parameter_end}\n{self.parameter}",
            f"{self.parameter_end}\n{self.call_end}\n{next_call}",
        )


def dsml(marker: str = DSML_MARKER, is_v41: bool = False) -> CallFormat:
    block, call, parameter = (
        (" calls", " invoke", " parameter") if is_v41 else ("tool_calls", "invoke", "parameter")
    )
    return CallFormat(
        marker=marker,
        block=f"<{marker}{block}>",
        call=f"<{marker}{call}",
        call_heading=re.compile(r'\s+name="(?P<name>[^"]+)"\s*(?P<closed>/)?'),
        parameter=f"<{marker}{parameter}",
        parameter_heading=re.compile(r'\s+name="(?P<name>.*?)"(?:\s+string="(?P<string>[^"]*)")?\s*'),
        parameter_end=f"</{marker}{parameter}>",
        call_end=f"</{marker}{call}>",
        block_end=f"</{marker}{block}>",
    )


DSML, DSML_V41 = dsml(), dsml(is_v41=True)
QWEN = CallFormat(
    marker="<function",
    block="<tool_call>",
    call="<function=",
    call_heading=re.compile(r"(?P<name>.+)"),
    parameter="<parameter=",
    parameter_heading=re.compile(r"(?P<name>.*)"),
    parameter_end="</parameter>",
    call_end="</function>",
    block_end="</tool_call>",
    values_on_own_lines=True,
)
JSON_CALLS = replace(QWEN, call=QWEN.block)  # the same block, with JSON in place of the inner tags

BY_TOOL_PARSER = {"deepseekv4": DSML, "deepseekv41": DSML_V41, "qwen3_coder": QWEN} | dict.fromkeys(
    ("hermes", "qwen", "qwen25"), JSON_CALLS
)
BY_REASONING_PARSER = {"deepseek-v4": DSML, "qwen3": QWEN}
