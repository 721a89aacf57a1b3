"""Starts one worker as far as it goes without a card or weights, and prints what SGLang decided as JSON.

SGLang keeps its settings in global state, so each worker takes a process of its own.
"""

import json
import logging
import re
import traceback
from pathlib import Path
from typing import Any

from sglrig.agent.rehearsal import parsers, precompile, settings
from sglrig.agent.rehearsal.card import FakeCard
from sglrig.agent.system import Json

MARK = "sglrig-rehearsal: "
_JUDGES = ("sglang", "transformers", "huggingface_hub", "sglrig_kernels")
_ABOUT_THE_FAKES = re.compile(r"is_cuda|\bmeta\b|\.device\b|nvcc|ninja|CUDA_HOME")


class _Warnings(logging.Handler):
    def __init__(self, found: list[str]) -> None:
        super().__init__(logging.WARNING)
        self.found = found

    def emit(self, record: logging.LogRecord) -> None:
        if (text := " ".join(record.getMessage().split())) not in self.found:
            self.found.append(text)


def main(request: str, then: str = "") -> int:
    """Rehearses the request of sglrig/resolve/rehearse.py. With `compile`, it also builds the kernels."""
    asked = json.loads(request)
    card = FakeCard(**asked["card"]) if asked["card"] else None
    result: Json = {"refusals": [], "warnings": []}
    modules: list[precompile.Module] = []
    try:
        if card:
            card.install()
        logging.getLogger("sglang").addHandler(_Warnings(result["warnings"]))
        server_args, config, named = settings.resolve(asked["argv"][2:], result)
        if then != "compile":
            _hold_the_parsers(named, server_args, config, result)
        if card and asked["sizes"]:
            from sglrig.agent.rehearsal import budget

            runner = budget.size_pools(server_args, config, card, result)
            modules = precompile.modules_for(card.sm, result, runner)
            result["precompiled"] = [module.title for module in modules]
    except Exception as error:  # SGLang refuses with whichever exception is at hand
        if _is_refusal(error):
            result["refusals"].append(" ".join(str(error).split()) or _last_frame(error).line)
        else:
            result["unfinished"] = "".join(traceback.format_exception(error, limit=-2))
    if then == "compile" and card and "precompiled" in result:
        return precompile.build(modules, card.sm)
    print(f"\n{MARK}{json.dumps(result, default=str)}", flush=True)
    return int(then == "compile")


def _hold_the_parsers(named: Json, server_args: Any, config: Any, result: Json) -> None:
    """A failure here leaves the rest of the rehearsal to go on."""
    try:
        result["detected"] = parsers.fitting(named, server_args.resolved_dict(), server_args, config)
        result["settings"] |= {name: result["detected"][name] for name in named}
    except parsers.Misfit as error:
        result["refusals"].append(str(error))
    except Exception as error:  # such as a checkpoint that is only described, and has no tokenizer
        result["unjudged_parsers"] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _is_refusal(error: Exception) -> bool:
    """Tells SGLang's verdict on the settings from a failure that only the fakes can have caused."""
    if isinstance(error, settings.BadFlags):
        return True
    frame = _last_frame(error)
    is_verdict = isinstance(error, ValueError | AssertionError | RuntimeError | OSError)
    is_theirs = bool(set(Path(frame.filename).parts) & set(_JUDGES))
    on_purpose = (frame.line or "").startswith(("raise", "assert"))
    return is_verdict and is_theirs and on_purpose and not _ABOUT_THE_FAKES.search(f"{frame.line} {error}")


def _last_frame(error: Exception) -> traceback.FrameSummary:
    return traceback.extract_tb(error.__traceback__)[-1]
