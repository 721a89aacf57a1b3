import re
import shutil

import pytest

from sglrig.upgrade.packages import stock_tree
from tests.support.cli import sglrig

pytestmark = pytest.mark.slow


def test_a_series_is_carried_tested_locked_and_usable(tmp_path):
    said = sglrig("patch", "rebase", "--to", "0.5.21", "--out", tmp_path / "out")
    assert re.search(r"ok  Run \d+ cases on the patched release", said)
    assert "sglang==0.5.21 " in (tmp_path / "out/0.5.21/cuda.txt").read_text()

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
