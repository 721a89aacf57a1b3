"""`patch capture`, on copies of the real release."""

import shutil

import pytest

from sglrig.base.paths import PATCHES
from sglrig.plan import make_plan
from sglrig.runtime.packages import patched_files, stock_tree
from sglrig.runtime.patching import own
from sglrig.runtime.patching.series import git_apply, load_series
from sglrig.series.prepare import recipes_of
from tests.support.cli import sglrig
from tests.support.trees import write_files

pytestmark = pytest.mark.slow
CHAT, SAMPLER = "sglang/srt/entrypoints/openai/serving_chat.py", "sglang/srt/layers/sampler.py"


@pytest.fixture
def tree(tmp_path):
    built = shutil.ignore_patterns("__pycache__", "*.so")
    return shutil.copytree(stock_tree("0.5.23") / "sglang", tmp_path / "site/sglang", ignore=built).parent


def edit(tree, name, old, new):
    text = (tree / name).read_text()
    assert old in text
    (tree / name).write_text(text.replace(old, new, 1))


def deployed(out):
    """Returns the files that the series and then the captured patches change."""
    files = patched_files(load_series("0.5.23"))
    before = files.copy()
    for path in out.glob("*.patch"):
        files |= own.changes_of(
            path.name,
            own.read_patch(path),
            lambda name: before.get(name) or own.read_file(stock_tree("0.5.23"), name),
        )
    return files


def test_the_edits_become_patches_that_a_host_file_takes(tree, tmp_path, host_file):
    assert not git_apply(tree, stdin=(PATCHES / "0.5.23/drafted-calls.patch").read_bytes()).returncode
    edit(tree, SAMPLER, "import logging\n", "import logging\nMINE = 1\n")
    write_files(tree, {"sglang/srt/tuned.json": "{}", f"{SAMPLER}.orig": "a backup"})
    said = sglrig("patch", "capture", tree, tmp_path / "out")
    assert "covered: it has the changes of drafted-calls" in said
    assert sorted(str(path.relative_to(tmp_path / "out")) for path in tmp_path.glob("out/**/*.patch")) == [
        "covered/srt-parser-reasoning_parser.py.patch",
        "srt-layers-sampler.py.patch",
        "srt-tuned.json.patch",
    ]
    files = deployed(tmp_path / "out")
    assert (files[SAMPLER], files["sglang/srt/tuned.json"]) == ((tree / SAMPLER).read_bytes(), b"{}")
    plan = make_plan(host_file("demo", patches=["out"]))
    assert plan.workers[0].runtime in recipes_of(plan)
    assert "not an empty folder" in sglrig("patch", "capture", tree, tmp_path / "out", expect=2)


def test_the_series_itself_is_no_hand_edit(tree, tmp_path):
    sglrig("patch", "apply", tree)
    assert "has no hand edits" in sglrig("patch", "capture", tree, tmp_path / "out")


@pytest.mark.drill
def test_an_edit_is_covered_if_it_fixes_the_same_cases_in_other_words(tree, tmp_path):
    opening = '"""Process chat messages and apply chat template"""\n'
    thinks = 'request.chat_template_kwargs = {"thinking": True, **(request.chat_template_kwargs or {})}'
    edit(tree, CHAT, opening, f"{opening}        {thinks}\n")
    edit(tree, CHAT, "logger = logging.getLogger(__name__)\n", "logger = logging.getLogger('mine')\n")
    edit(tree, CHAT, "_encode_messages(\n            copy.deepcopy(", "_encode_messages(\n            list(")
    said = sglrig("patch", "capture", tree, tmp_path / "out")
    assert "thinking-by-default, which fixes the same cases: default" in said
    assert said.count("conflicts with the series") == 1
    assert thinks in next(tmp_path.glob("out/covered/*")).read_text()
    assert "list(messages)" in next(tmp_path.glob("out/conflicts/*")).read_text()
    chat = deployed(tmp_path / "out")[CHAT].decode()
    assert ("getLogger('mine')" in chat, "thinking.settle" in chat, thinks in chat) == (True, True, False)
