import os
import shutil
import subprocess

import pytest

from sglrig.runtime.packages import stock_tree
from sglrig.runtime.patching.series import versions
from tests.support.cli import sglrig
from tests.support.trees import contents

pytestmark = pytest.mark.slow

CHAT = "sglang/srt/entrypoints/openai/serving_chat.py"


def linked_copy(version, folder):
    """Hard links, as uv installs it, where the two folders are on one disk."""
    same_disk = stock_tree(version).stat().st_dev == folder.stat().st_dev
    copy = os.link if same_disk else shutil.copy2
    shutil.copytree(stock_tree(version) / "sglang/srt", folder / "sglang/srt", copy_function=copy)
    shutil.copy(stock_tree(version) / "sglang/_version.py", folder / "sglang")


@pytest.mark.parametrize("version", versions())
def test_the_released_wheel_is_patched_once_and_restored_to_the_byte(tmp_path, version):
    linked_copy(version, tmp_path)
    stock = contents(tmp_path)
    assert sglrig("patch", "check", tmp_path, expect=1).endswith(": pristine\n")

    assert sglrig("patch", "apply", tmp_path).endswith(": patched\n")
    assert "thinking.settle" in (tmp_path / CHAT).read_text()
    assert "sglrig" not in (stock_tree(version) / CHAT).read_text()
    assert sglrig("patch", "apply", tmp_path).endswith(": already patched\n")
    sglrig("patch", "check", tmp_path)

    sglrig("patch", "revert", tmp_path)
    assert contents(tmp_path) == stock


def test_a_checkout_between_releases_keeps_its_own_edits(tmp_path):
    def git(*words):
        return subprocess.check_output(["git", "-C", tmp_path, *words], text=True)

    shutil.copytree(stock_tree("0.5.14") / "sglang/srt", tmp_path / "python/sglang/srt")
    (tmp_path / "python/sglang/_version.py").write_text("__version__ = version = '0.5.15.dev41+g1a2b3c4'\n")
    git("init", "--quiet")
    git("add", "--all")
    for name in (CHAT, "sglang/srt/layers/attention/flash_mla_sm120.py"):
        with (tmp_path / "python" / name).open("a") as file:
            file.write("# the owner's\n")
    theirs = git("diff"), git("status", "--short")

    assert "--series 0.5.14" in sglrig("patch", "apply", tmp_path, expect=2)
    sglrig("patch", "apply", tmp_path, "--series", "0.5.14")
    assert git("diff").count("+# the owner's") == 2
    sglrig("patch", "check", tmp_path)
    sglrig("patch", "revert", tmp_path)
    assert (git("diff"), git("status", "--short")) == theirs
