"""A small change builds little, and restarts only what runs it."""

import shutil
import subprocess

import pytest

from sglrig.agent.unit_facts import restart_reason
from sglrig.base.paths import ASSETS
from sglrig.host.state import Release
from sglrig.plan import make_plan
from sglrig.runtime import recipe
from sglrig.runtime.local import local_runtime
from sglrig.runtime.patching.series import load_series
from sglrig.runtime.patching.tree import TreeState, find_tree
from sglrig.series.prepare import recipe_of
from tests.support.plans import TWO_MODELS

ADDS_A_MODULE = "--- /dev/null\n+++ b/sglang/mine.py\n@@ -0,0 +1 @@\n+ANSWER = 42\n"


@pytest.mark.parametrize(
    ("name", "restarted"),
    [
        ("patches/0.5.23/thinking-by-default.patch", ["decode-0", "prefill-0", "worker-0"]),
        ("kernels/sglrig_kernels/cuda/gather.h", ["decode-0", "prefill-0"]),
    ],
)
def test_only_the_workers_that_run_a_changed_file_restart(host_file, tmp_path, monkeypatch, name, restarted):
    for folder in ("kernels", "patches", "worker"):
        shutil.copytree(ASSETS / folder, tmp_path / folder)
    monkeypatch.setattr(recipe, "ASSETS", tmp_path)
    monkeypatch.setattr(recipe, "find_series", lambda version: load_series(version, tmp_path / "patches"))
    file = host_file("blackwell", workers=TWO_MODELS, monitoring={"prometheus": True, "grafana": True})
    old = Release.of(make_plan(file))
    with (tmp_path / name).open("a") as changed:
        changed.write("\n")
    new = Release.of(make_plan(file))
    restarts = [unit for unit, text in old.units[""].items() if restart_reason(text, new.units[""][unit])]
    assert sorted(restarts) == [f"sglrig-{one}.service" for one in restarted]
    assert new.stack.base_runtime == old.stack.base_runtime


def test_a_new_sglang_does_not_restart_prometheus(host_file):
    plans = (
        make_plan(host_file("kpro5", sglang=one, monitoring={"prometheus": True}))
        for one in ("0.5.22", "0.5.23")
    )
    assert restart_reason(*(Release.of(plan).units[""]["sglrig-prometheus.service"] for plan in plans)) == ""


@pytest.mark.slow
def test_a_patch_makes_a_runtime_of_its_own_and_leaves_the_others_as_they_are(runtime, host_file, tmp_path):
    def sees(folder, code):
        return subprocess.check_output([folder / "bin/python", "-Ic", code], text=True).strip()

    (tmp_path / "mine.patch").write_text(ADDS_A_MODULE)
    wanted = recipe_of(make_plan(host_file("demo", patches=["mine.patch"])), "cpu", kernels=False)
    built, base, series = local_runtime(wanted), runtime.with_name(wanted.base.id), load_series("0.5.23")
    try:
        states = [find_tree(one).state(series) for one in (base, runtime, built)]
        assert states == [TreeState.PRISTINE, TreeState.PATCHED, TreeState.PATCHED]
        assert [(find_tree(one).root / "sglang/mine.py").exists() for one in (base, runtime)] == [
            False,
            False,
        ]
        origin = "import importlib.util; print(importlib.util.find_spec({!r}).origin)"
        assert (find_tree(built).root / "sglang/mine.py").read_text() == "ANSWER = 42\n"
        assert sees(built, origin.format("sglang")).startswith(f"{built}/")
        # FlashInfer's compiled modules hold its path, so they serve each runtime on this base.
        assert sees(built, origin.format("flashinfer")).startswith(f"{base}/")
        assert not list(built.glob("lib/*/site-packages/sglrig_kernels"))
    finally:
        shutil.rmtree(built)
