"""A host file as people type it, and as it gets broken."""

import json

import pytest

from sglrig.plan import make_plan
from tests.support.plans import flag, refusal

CLEAN = """\
ssh: box
card: rtx-pro-6000
profile: deepseek-v4-flash
sglang: 0.5.23
workers:
  - role: prefill
    gpus: [0, 1, 2, 3]
  - role: decode
    gpus: [4, 5]
    args: {max-running-requests: 8, enable-cache-report: true}
router: {port: 30001}
replaces: [old.service]
"""


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "box.yml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("\n", "\r\n"),
        ("\n", "  # a note\n"),
        ("ssh:", "\ufeffssh:"),
        ("ssh:", "---\nssh:"),
        ("ssh:", "env:\n  # NCCL_DEBUG: WARN\nssh:"),
        ("[0, 1, 2, 3]", "0-3"),
        ("[0, 1, 2, 3]", "[0 - 1, '2', 3]"),
        ("[4, 5]", '"4,5"'),
        ("[4, 5]", "4, 5"),
        ("max-running-requests", "--max-running-requests"),
        ("max-running-requests", "max_running_requests"),
        (": 8", ': "8"'),
        ("true", "True"),
        ("true", "yes"),
        ("role: decode", "role: DeCode"),
        ("rtx-pro-6000", "RTX-PRO-6000"),
        ("rtx-pro-6000", "RTX PRO 6000"),
        ("0.5.23", "v0.5.23"),
        ("30001", '"30001"'),
        ("[old.service]", "old"),
        ("- role: decode", "- <<: {role: decode}"),
    ],
)
def test_another_spelling_gives_the_same_plan(saved, clean, typed):
    assert clean in CLEAN
    expected = make_plan(saved(CLEAN))
    assert make_plan(saved(CLEAN.replace(clean, typed))) == expected


@pytest.mark.parametrize("value", ["010", "1.10", "12:30", "1e3", "0x10", "2026-01-01", "off"])
def test_a_value_stays_as_it_was_typed(saved, value):
    worker = make_plan(saved(f"{CLEAN}args:\n  weight-version: {value}\nenv:\n  X: {value}\n")).services[0]
    assert flag(worker, "weight-version") == worker.env["X"] == value


def test_a_mapping_under_a_flag_becomes_json(saved):
    plan = make_plan(saved(CLEAN + "args: {json-model-override-args: {a: 1, b: '1', c: [false]}}\n"))
    assert json.loads(flag(plan.services[0], "json-model-override-args")) == {"a": 1, "b": "1", "c": [False]}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 15))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param("", "the file is empty", id="empty"),
        pytest.param("# ssh: box\n", "the file is empty", id="only comments"),
        pytest.param("- ssh: box\n", "not a mapping", id="list"),
        pytest.param(CLEAN + "ssh: b\n", "line 13: duplicate key ssh, first given on line 1", id="duplicate"),
        pytest.param(CLEAN.replace("[4, 5]", "[4, 5"), "line 10: broken YAML", id="open bracket"),
        pytest.param(CLEAN.replace("    gpus", "\tgpus"), "line 7: broken YAML", id="tab"),
        pytest.param(CLEAN + "env: {A: {{ b }}}\n", "in quotes", id="bare braces"),
        pytest.param(CLEAN.replace("card: ", "card:\xa0"), "line 2 has a no-break space", id="no-break"),
        pytest.param(b"ssh: caf\xe9\n", "UTF-8", id="latin-1"),
        pytest.param(CLEAN + "#" * 1_000_000, "over 1 MB", id="large"),
        pytest.param(BOMB, "aliases multiply", id="alias bomb"),
        pytest.param("a: &a [*a]\n", "aliases multiply", id="alias loop"),
        pytest.param("a: " + "[" * 200 + "]" * 200, "too deep", id="deep"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(saved, content, expected):
    path = saved(content)
    said = refusal(path)
    assert said.startswith(f"error: {path}: ")
    assert expected in said


def test_a_missing_file_is_named(tmp_path):
    assert "absent.yml: No such file" in refusal(tmp_path / "absent.yml")


def test_a_profile_beside_the_host_file_extends_a_shipped_one(saved, tmp_path):
    (tmp_path / "mine.yml").write_text("extends: deepseek-v4-flash\nargs: {mem_fraction_static: 0.9}\n")
    worker = make_plan(saved(CLEAN.replace("deepseek-v4-flash", "mine.yml"))).services[0]
    assert flag(worker, "mem-fraction-static") == "0.9"
    assert flag(worker, "reasoning-parser") == "deepseek-v4"


def test_a_profile_that_extends_itself_is_refused(saved, tmp_path):
    (tmp_path / "mine.yml").write_text("extends: mine.yml\n")
    assert "extends leads back" in refusal(saved(CLEAN.replace("deepseek-v4-flash", "mine.yml")))
