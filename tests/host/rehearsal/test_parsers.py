"""The parsers that a model gets, or is refused, by its chat template. The templates are trl's copies."""

import json
import subprocess
from pathlib import Path

import pytest

from sglrig.host.rehearsal.judge import judge_parsers
from sglrig.host.rehearsal.model import RehearsedWorker
from sglrig.plan import make_plan
from sglrig.plan.units import launch
from sglrig.runtime import archives
from sglrig.runtime.build import SCRIPTED_WEIGHTS
from sglrig.runtime.local import local_runtime
from sglrig.runtime.packages import unpacked
from sglrig.runtime.recipe import recipe_for
from tests.support.cli import sglrig

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
# A template, and the parsers of the flags if they are not `auto`. A text is a part of the refusal.
CASES = {
    "qwen3_6": ["qwen3", "qwen3_coder", "switch"],
    "qwen3_5_nothink": ["qwen3", "qwen3_coder", "switch"],  # SGLang guesses deepseek-r1
    "qwen3_thinking_2507": ["deepseek-r1", "hermes", "always"],  # and here DeepSeek's tool parser
    "qwen3_coder": [None, "qwen3_coder", "never"],
    "qwen2_5": [None, "hermes", "never"],
    "deepseek_r1_distill": ["deepseek-r1", None, "always"],
    "deepseekv3_v5": ["deepseek-v3", None, "switch"],
    "glm4_7": ["glm45", "glm47", "switch"],
    "gemma3": [None, None, "never"],
    "gemma4": ["gemma4", "gemma4", "switch"],
    "llama3_1": [None, "llama3", "never"],
    "mistral_medium_3_5": ["mistral", "mistral", "never"],
    "nemotron_3_nano": ["nemotron_3", "qwen3_coder", "switch"],
    "olmo3_think": ["deepseek-r1", None, "always"],
    "lfm2_2_5": [None, "lfm2", "never"],
    "phi4": [None, None, "never"],
    "smollm2": [None, None, "never"],
    "qwen3_instruct_2507_v2": "does not show whether the model thinks: under args, set reasoning-parser",
    "olmo3_instruct": "fits none of SGLang's parsers: under args, set tool-call-parser",
    "gptoss": "set tool-call-parser to a parser, such as SGLang's guess, gpt-oss,",
    "gptoss gpt-oss gpt-oss": ["gpt-oss", "gpt-oss", "never"],
    "qwen3_instruct_2507_v2 false auto": [None, "hermes", "never"],
    "deepseek_r1_distill_v2 deepseek-r1 auto": ["deepseek-r1", None, "never"],
    "qwen3_6 qwen3 qwen3_coder": ["qwen3", "qwen3_coder", "switch"],
    "qwen3_6 deepseek-r1 qwen3_coder": "with thinking off, a client gets the reasoning 'No, it is dry.'",
    "qwen3_6 qwen3 hermes": "set tool-call-parser: qwen3_coder",
    "qwen3_6 qwen3 deepseekv4": "set tool-call-parser: qwen3_coder",
    "smollm2 qwen3 auto": "set reasoning-parser: false",
    "smollm2 auto hermes": "the model is not shown its tools): under args, set tool-call-parser: false",
}
# This release has a parser that reads the template's replies both with a thought and without one.
DIFFERENCES = {"1.0.1": {"qwen3_instruct_2507_v2": ["flint", "hermes", "never"]}}


@pytest.mark.slow
@pytest.mark.parametrize(
    "version", ["0.5.23", *(pytest.param(one, marks=pytest.mark.drill) for one in ("0.5.22", "1.0.1"))]
)
def test_each_family_gets_parsers_that_fit_or_is_refused(runtime, tmp_path, version):
    runtime, folder = (
        local_runtime(recipe_for(version, "cpu")),
        unpacked(["trl==1.20.0"]) / "trl/chat_templates",
    )
    asked = {
        case: [
            str(folder / f"{name}.jinja"),
            *(None if one == "false" else one for one in named or ["auto"] * 2),
        ]
        for case in CASES
        for name, *named in [case.split()]
    }
    env = launch.local_environment(make_plan("demo").workers[0], runtime) | {
        "PYTHONPATH": str(archives.pack(tmp_path))
    }
    script = Path(__file__).with_name("with_templates.py")
    argv = [runtime / "bin/python", script, runtime / SCRIPTED_WEIGHTS, json.dumps(asked)]
    result = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-4000:]
    found = json.loads(result.stdout.splitlines()[-1])
    fits = {
        case: wanted in found[case] if isinstance(wanted, str) else wanted == found[case]
        for case, wanted in (CASES | DIFFERENCES.get(version, {})).items()
    }
    assert {case: found[case] for case in CASES if not fits[case]} == {}


@pytest.mark.slow
@pytest.mark.drill
def test_smollm3_with_no_profile_gets_what_its_profile_says(runtime, host_file):
    said = sglrig("plan", host_file("smollm3", profile=None, model=SMOLLM3), "--resolve", "--json")
    plan, shipped = json.loads(said[said.index("{\n") :]), make_plan("smollm3")
    argv, facts = (
        plan["services"][0]["argv"],
        ("thinks", "calls_tools", "thinking_switch", "keeps_reasoning", "keeps_calls"),
    )
    for flag in ("reasoning-parser", "tool-call-parser"):
        assert argv[argv.index(f"--{flag}") + 1] == shipped.workers[0].flag(flag)
    assert [plan["models"][0][fact] for fact in facts] == [getattr(shipped.models[0], fact) for fact in facts]


@pytest.mark.drill
def test_run_refuses_a_parser_that_the_host_file_names_and_that_does_not_fit(runtime, host_file):
    said = sglrig("run", host_file("smollm3", args={"reasoning-parser": "deepseek-r1"}), expect=2)
    assert "reasoning-parser deepseek-r1 does not fit the chat template" in said
    assert "set reasoning-parser: qwen3" in said


@pytest.mark.parametrize(
    "found", [{"unfinished": "it ran out of memory"}, {"unjudged_parsers": "no tokenizer"}]
)
def test_a_parser_is_never_left_to_sglangs_guess(host_file, found):
    for args, refusals in (({}, 1), ({"reasoning-parser": "qwen3", "tool-call-parser": False}, 0)):
        resolved = RehearsedWorker(name="worker-0", **found)
        judge_parsers(
            make_plan(host_file("smollm3", profile=None, model=SMOLLM3, args=args)).workers[0], resolved
        )
        assert ["set reasoning-parser and tool-call-parser" in one for one in resolved.refusals] == [
            True
        ] * refusals
