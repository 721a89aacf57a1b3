"""How DeepSeek-V4 and Qwen write a tool call."""

import re
from dataclasses import dataclass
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

    @cached_property
    def openings(self) -> Tags:
        return Tags(self.block, self.call)

    @cached_property
    def inside_a_call(self) -> Tags:
        return Tags(self.parameter, self.call_end, self.block_end)

    @cached_property
    def value_ends(self) -> Tags:
        if not self.values_on_own_lines:
            return Tags(self.parameter_end)
        # Qwen sometimes leaves a value's closing tag out, and goes on to the next line's tag.
        following = (self.parameter_end, self.parameter, self.call_end)
        return Tags(self.parameter_end, *(f"\n{tag}" for tag in following))


def dsml(marker: str = DSML_MARKER) -> CallFormat:
    return CallFormat(
        marker=marker,
        block=f"<{marker}tool_calls>",
        call=f"<{marker}invoke",
        call_heading=re.compile(r'\s+name="(?P<name>[^"]+)"\s*(?P<closed>/)?'),
        parameter=f"<{marker}parameter",
        parameter_heading=re.compile(r'\s+name="(?P<name>.*?)"(?:\s+string="(?P<string>[^"]*)")?\s*'),
        parameter_end=f"</{marker}parameter>",
        call_end=f"</{marker}invoke>",
        block_end=f"</{marker}tool_calls>",
    )


DSML = dsml()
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

BY_TOOL_PARSER = {"deepseekv4": DSML, "qwen3_coder": QWEN}
BY_REASONING_PARSER = {"deepseek-v4": DSML, "qwen3": QWEN}
