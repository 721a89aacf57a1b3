"""Reads any SGLang's log, of any length, for the cause of a failed start."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from sglrig.agent.diagnosis.causes import CAUSES
from sglrig.agent.hooks.stages import STALLED, last_stage_in

BLOCK = 2**20  # characters that are held at once
_LONGEST_LINE, _LONGEST_SHOWN = 4000, 300
# Each line that matters has one of these, in either case. Finding them is much quicker than any pattern.
_WORDS = (
    *("error", "exception", "fail", "fatal", "kill", "fault", "timeout", "timed out", "not ", "sglrig:"),
    *("sigquit", "memory", "out of", "exit code", "dead"),
    *("begin", "ends", "weight end", "autotune", "uvicorn running", "fired up", "server_args"),
)
_STARTS, _IS_READY, _DECODES = "server_args=", "The server is fired up", "Decode batch"
_HARMLESS = re.compile(
    r"select_algorithm|out of resource: triton_|Runtime error during autotuning|Ignor(e|ing) |\w+Warning: "
    r"|[Ff]all(ing)? ?back|To silence this warning|(Receive|Finish): obj=|\" [23]\d\d"
)
_FATAL = re.compile(
    r"hit an exception|(?i:sigquit)|Fatal Python error|died during|scheduler is dead|Initialization failed"
    rf"|Segmentation fault|OOM killer|oom-kill|Failed with result|[Ww]atchdog (timeout|caught)|{STALLED}"
)
_AN_ERROR = re.compile(
    r"\w(Error|Exception)(: |$)|\b(Exception|[Ee]rror|ERROR|[Ff]atal|FATAL) ?:|Segmentation fault"
)
# These follow from a failure elsewhere.
_AFTERMATH = re.compile(
    r"EOFError|CancelledError|BrokenPipe|Connection (closed|reset) by peer|leaked semaphore"
)
_SIGNATURES = [re.compile(cause.signature) for cause in CAUSES]


@dataclass(frozen=True)
class Explained:
    cause: str
    summary: str
    fix: str
    line: str
    stage: str | None


@dataclass(frozen=True)
class LogDiagnosis:
    causes: list[Explained]
    last_error: str | None  # None for a log that shows no failure


@dataclass
class _Start:
    """What one start of the server has logged, of errors that it did not get past."""

    fraction: str = ""
    stage: str = ""
    is_ready: bool = False
    fatal: str = ""
    error: str = ""
    matches: dict[int, tuple[str, str]] = field(default_factory=dict)  # line and stage, by place in CAUSES

    def see(self, line: str) -> None:
        stage, self.is_ready = last_stage_in(line), self.is_ready or _IS_READY in line
        has_gone_on = _IS_READY in line or _DECODES in line or (stage and "failed" not in line)
        # After a fatal error, such lines come from another rank or another worker.
        if has_gone_on and not self.fatal:
            self.matches, self.error = {}, ""
        if not (has_gone_on and self.fatal):
            self.stage = stage or self.stage
        if has_gone_on or _HARMLESS.search(line):
            return
        self.fatal = self.fatal or (line if _FATAL.search(line) else "")
        if _AN_ERROR.search(line) and not (self.error and _AFTERMATH.search(line)):
            self.error = line
        for place, (cause, signature) in enumerate(zip(CAUSES, _SIGNATURES, strict=True)):
            is_in_its_stage = not cause.stages or self.stage in cause.stages
            if (
                place not in self.matches
                and is_in_its_stage
                and signature.search(line)
                and cause.holds_for(line)
            ):
                self.matches[place] = (line, self.stage)

    @property
    def has_failed(self) -> bool:
        """A server that is ready logs a client's errors, and goes on."""
        if self.is_ready and not self.fatal:
            return any(CAUSES[place].name in ("kv-transfer", "peer-to-peer") for place in self.matches)
        return bool(self.fatal or self.matches or self.error)


def diagnose(
    blocks: Iterable[str], fraction: str = "", spelt: Callable[[str], str] = "sglrig {} HOST".format
) -> LogDiagnosis:
    """Explains the log's last start, or the one before if the last has not come to an end yet.

    `fraction` is the worker's mem-fraction-static, and `spelt` writes out one of sglrig's commands.
    """
    earlier, start = _Start(), _Start()
    for line in _telling_lines(blocks):
        if _STARTS in line:
            named = re.search(r"mem_fraction_static\W+(0\.\d+)", line)
            earlier, start = (
                start if start.has_failed or start.is_ready else earlier,
                _Start(named[1] if named else ""),
            )
        else:
            start.see(line)
    start = start if start.has_failed or start.is_ready else earlier
    if not start.has_failed:
        return LogDiagnosis([], None)
    causes = []
    for place, (line, stage) in sorted(start.matches.items())[:1]:
        cause = CAUSES[place]
        fix = cause.fix(start.fraction or fraction) if callable(cause.fix) else cause.fix
        fix = fix.replace("{command}", spelt(cause.command))
        causes.append(Explained(cause.name, cause.summary, fix, line[:_LONGEST_SHOWN], stage or None))
    return LogDiagnosis(causes, (start.error or start.fatal or causes[0].line)[:_LONGEST_SHOWN])


def _telling_lines(blocks: Iterable[str]) -> Iterator[str]:
    begun = ""
    for block in blocks:
        whole, _, begun = (begun + block.replace("\r", "\n")).rpartition("\n")
        if len(begun) > BLOCK:
            whole, begun = f"{whole}\n{begun}", begun[-_LONGEST_LINE:]
        yield from _lines_with_a_word(whole)
    yield from _lines_with_a_word(begun)


def _lines_with_a_word(text: str) -> Iterator[str]:
    exact = text.encode(errors="replace") + b"\n"
    lower, spans = exact.lower(), set()
    # Of the many lines that show a server at work, only the last can follow an error.
    for word, start in [
        *((word, 0) for word in _WORDS),
        (_DECODES.lower(), max(0, exact.rfind(_DECODES.encode()))),
    ]:
        at = start
        while (at := lower.find(word.encode(), at)) >= 0:
            begin, at = lower.rfind(b"\n", 0, at) + 1, lower.index(b"\n", at)
            spans.add((begin, at))
    for begin, end in sorted(spans):
        line = exact[begin:end].decode(errors="replace").strip()
        yield (
            line
            if _STARTS in line or len(line) <= _LONGEST_LINE
            else f"{line[: _LONGEST_LINE // 2]} {line[-_LONGEST_LINE // 2 :]}"
        )
