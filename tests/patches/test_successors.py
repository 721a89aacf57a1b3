"""The cases, with Qwen3.8's template and DeepSeek-V4.1's encoder."""

import json

import pytest
from packaging.version import Version

from sglrig.series.cases import Case, first_fault, load_cases

pytestmark = [pytest.mark.slow, pytest.mark.drill]

V41_TAGS = {"tool_calls": " calls", "invoke": " invoke", "parameter": " parameter"}
IN_PLACE = {"prompt_has": ["<｜System｜>REMINDER"]}
# What the successor's own template or encoder writes otherwise.
OTHERWISE = {
    "trailing-system-opens-a-turn": IN_PLACE,
    "responses-later-system-keeps-its-place": IN_PLACE,
    "messages-later-system-keeps-its-place": IN_PLACE,
    "a-call-without-arguments": {"prompt_has": ['name="bash">\n\n</｜DSML｜ invoke>']},
    "qwen-a-thought-sent-back-in-its-answer-is-still-a-thought": {"prompt_lacks": []},
    "qwen-messages-text-cannot-open-a-turn": {"marker_tokens": {"<|im_start|>": 3}},
}
V41_EFFORTS = [
    Case(
        id=f"effort {asked}",
        model="v4.1",
        request={"reasoning_effort": asked},
        prompt_has=[f"Effort: {written} "],
    )
    for asked, written in (("low", 50), ("high", 75), ("max", 100), (30, 30), (0.2, 20))
]


def for_v41(case):
    text = json.dumps(case.model_dump(), ensure_ascii=False).replace("SGLANG_DSV4_", "SGLANG_DSV41_")
    for marker in ("D:", "｜DSML｜"):
        for old, new in V41_TAGS.items():
            text = text.replace(marker + old, marker + new)
    return Case.model_validate(json.loads(text) | {"model": "v4.1", "prefix": None})


def faults(release, cases):
    cases = [case.model_copy(update=OTHERWISE.get(case.id, {})) for case in cases]
    assert len(cases) > 30
    found = {case.id: first_fault(release.harness, release.patched, case, release.scope) for case in cases}
    return {name: fault for name, fault in found.items() if fault}


def test_qwen36s_cases_hold_for_qwen38(release):
    cases = [one for one in load_cases(release.scope).values() if one.model == "qwen"]
    assert faults(release, [one.model_copy(update={"model": "qwen3.8"}) for one in cases]) == {}


def test_v4s_cases_hold_for_v41(release):
    if Version(release.series.version) < Version("0.5.23"):
        pytest.skip("the patches leave V4.1 to this release")
    cases = [for_v41(one) for one in load_cases(release.scope).values() if not (one.model or one.probe)]
    assert faults(release, cases + V41_EFFORTS) == {}
