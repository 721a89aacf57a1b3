"""The cases of V4 and Qwen3.6, rewritten for the models that succeed them."""

import json

from sglrig.series.cases import Case

_V41_TAGS = {"tool_calls": " calls", "invoke": " invoke", "parameter": " parameter"}


def for_the_successor(case):
    """Returns None for a case of another model."""
    if case.probe or case.model not in (None, "qwen"):
        return None
    if case.model:
        return case.model_copy(update={"model": "qwen3.8"})
    text = json.dumps(case.model_dump(), ensure_ascii=False).replace("SGLANG_DSV4_", "SGLANG_DSV41_")
    for marker in ("D:", "｜DSML｜"):
        for old, new in _V41_TAGS.items():
            text = text.replace(marker + old, marker + new)
    # V4.1 words its efforts as numbers.
    return Case.model_validate(json.loads(text) | {"model": "v4.1", "prefix": None})
