import re
import shutil
from pathlib import Path

import pytest

from benchmarks.upgrades import row
from sglrig.base.paths import own_series_dir
from sglrig.runtime.packages import stock_tree
from sglrig.runtime.patching.series import versions
from sglrig.series.hooks import changed_hooks
from sglrig.series.workbench import Workbench
from sglrig.verify.checks import SMOKE_TEST
from tests.support.cli import sglrig
from tests.support.wheels import commit_all, write_checkout

pytestmark = pytest.mark.drill
CHAT = "sglang/srt/entrypoints/openai/serving_chat.py"


def rewrite(path, pattern, new):
    text, count = re.subn(pattern, new, path.read_text(), flags=re.DOTALL)
    assert count == 1
    path.write_text(text)


def test_a_series_is_carried_tested_locked_and_usable(tmp_path):
    said = sglrig("patch", "rebase", "--to", "0.5.19", "--out", tmp_path / "out")
    assert re.search(r"ok  Run \d+ cases on the patched release", said)
    assert "warning: SGLang 0.5.19 drops a custom tool" in said
    assert "sglang==0.5.19 " in (tmp_path / "out/0.5.19/cuda.txt").read_text()

    tree = shutil.copytree(stock_tree("0.5.19") / "sglang", tmp_path / "site/sglang").parent
    assert "sglrig upgrade 0.5.19" in sglrig("patch", "apply", tree, expect=2)
    sglrig("patch", "apply", tree, "--series", tmp_path / "out/0.5.19")


@pytest.mark.parametrize("version", versions())
def test_a_release_is_reached_from_the_other_series_with_at_most_two_conflicts(version):
    assert row(version, verbose=True)[-2] <= 2


def test_a_commit_that_conflicts_is_refused_and_can_be_finished_by_hand(tmp_path, host_file):
    write_checkout(tmp_path / "fork", "0.5.23")
    line = r"copy\.deepcopy\(messages\),(?=\s+request,\s+thinking_mode)"
    rewrite(tmp_path / "fork/python" / CHAT, line, "copy.deepcopy(list(messages)),")
    host = host_file("demo", sglang={"git": "fork", "ref": commit_all(tmp_path / "fork")})
    said = sglrig("preflight", host, expect=2)
    assert re.findall(r"(\S+) +conflict in", said) == ["system-messages"]

    bench = Workbench.at(Path(re.search(r"patch save (.*)", said)[1]))
    rewrite(bench.folder / CHAT, r"<<<<<<<.*?=======\n(.*?)>>>>>>>[^\n]*\n", r"\1")
    bench.git("add", "--update")
    bench.git("-c", "core.editor=true", "cherry-pick", "--continue")
    assert f"Wrote {own_series_dir()}" in sglrig("patch", "save", bench.folder)
    shutil.rmtree(bench.folder)
    assert sglrig("run", host, "--once").count("PASS") == len(SMOKE_TEST) - 1  # no draft


def test_an_installed_sglrig_carries_the_series_and_serves_the_release(installs, tmp_path, host_file):
    installed = {"program": installs("wheel"), "cwd": tmp_path}
    shipped = next(installed["program"].parents[1].glob("lib/*/site-packages/sglrig/_assets"))
    assert not (shipped / "patches/0.5.21").exists()
    (tmp_path / "profile.yml").write_text("extends: demo\nmin_sglang: 0.5.21")
    host = host_file("demo", sglang="0.5.21", profile="profile.yml")
    assert "run `sglrig upgrade 0.5.21`" in sglrig("plan", host, expect=2, **installed)
    assert f"Wrote {own_series_dir()}" in sglrig("upgrade", "0.5.21", **installed)
    assert sglrig("run", host, "--once", **installed).count("PASS") == len(SMOKE_TEST) - 1  # no draft


def test_the_newest_release_runs_the_demo(host_file):
    assert (
        sglrig("run", host_file("demo", sglang="1.0.1"), "--once").count("PASS") == len(SMOKE_TEST) - 1
    )  # no draft


def test_an_upgrade_says_what_it_does_to_a_host(tmp_path, host_file):
    host = host_file("blackwell", args={"max-loras-per-batch": 4}, env={"SGLANG_ENABLE_DELAY_SAMPLE": 1})
    said = sglrig("patch", "rebase", "--to", "1.0.1", "--out", tmp_path / "out", "--host", host)
    assert "--max-loras-per-batch is renamed to --max-device-loras" in said
    assert "SGLANG_ENABLE_DELAY_SAMPLE is deprecated" in said
    assert "--max-prefill-tokens: 16384 becomes None" in said


def test_the_calls_to_a_kernel_hook_are_found_under_their_alias():
    assert any(
        "+ indexer.py: fn(" in line for line in changed_hooks(stock_tree("0.5.18"), stock_tree("0.5.23"))
    )


@pytest.mark.parametrize("version", ["9.9.9", "latest; ls"])
def test_a_release_that_does_not_exist_is_refused(tmp_path, version):
    sglrig("patch", "rebase", "--to", version, "--out", tmp_path / "out", expect=2)
    assert not (tmp_path / "out").exists()
