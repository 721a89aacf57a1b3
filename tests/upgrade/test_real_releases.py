import re
import shutil
from pathlib import Path

import pytest

from sglrig.upgrade.packages import stock_tree
from sglrig.upgrade.workbench import Workbench
from tests.support.cli import sglrig

pytestmark = pytest.mark.drill


def rewrite(path, pattern, new):
    text, count = re.subn(pattern, new, path.read_text(), flags=re.DOTALL)
    assert count == 1
    path.write_text(text)


def test_a_series_is_carried_through_a_conflict_tested_locked_and_usable(tmp_path):
    said = sglrig("patch", "rebase", "--to", "0.5.21", "--out", tmp_path / "out", expect=1)
    assert re.findall(r"(\S+) +conflict in", said) == ["system-messages"]
    assert not (tmp_path / "out").exists()

    # 0.5.21 has no supports_inline_system, so each API needs a line of its own.
    bench = Workbench.at(Path(re.search(r"patch save (.*)", said)[1]))
    served = bench.folder / "sglang/srt/entrypoints"
    rewrite(served / "openai/serving_chat.py", r"<<<<<<<.*?_support\(\)\n(.*?)>>>>>>>[^\n]*\n", r"\1")
    rewrite(
        served / "openai/serving_responses.py",
        r"(?=        # Most chat templates expect a single leading)",
        "        if self._sglrig_places_system:\n            return messages\n\n",
    )
    rewrite(
        served / "anthropic/serving.py",
        r"(?<=_merge_inline_system = )",
        "not openai_serving_chat._sglrig_places_system and ",
    )
    bench.git("add", "--update")
    bench.git("-c", "core.editor=true", "cherry-pick", "--continue")
    assert re.search(r"ok  Run \d+ cases on the patched release", sglrig("patch", "save", bench.folder))
    assert "sglang==0.5.21 " in (tmp_path / "out/0.5.21/cuda.txt").read_text()
    shutil.rmtree(bench.folder)

    tree = shutil.copytree(stock_tree("0.5.21") / "sglang", tmp_path / "site/sglang").parent
    assert "make upgrade sglang=0.5.21" in sglrig("patch", "apply", tree, expect=2)
    sglrig("patch", "apply", tree, "--series", tmp_path / "out/0.5.21")


def test_a_release_that_cannot_be_installed_gets_an_untested_series(tmp_path):
    said = sglrig("patch", "rebase", "--to", "1.0.1", "--out", tmp_path, expect=1)
    assert "untested" in said
    assert (tmp_path / "1.0.1/series").exists()
    assert not list(tmp_path.glob("*/*.txt"))


@pytest.mark.parametrize("version", ["9.9.9", "latest; ls"])
def test_a_release_that_does_not_exist_is_refused(tmp_path, version):
    sglrig("patch", "rebase", "--to", version, "--out", tmp_path / "out", expect=2)
    assert not (tmp_path / "out").exists()
