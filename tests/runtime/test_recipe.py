import shutil

import pytest

from sglrig.base import simulated
from sglrig.base.paths import ASSETS
from sglrig.runtime import recipe
from sglrig.runtime.patching.series import load_series


@pytest.mark.parametrize(
    "name",
    [
        "deploy/locks/0.5.23/cpu.txt",
        "kernels/sglrig_kernels/cuda/gather.h",
        "patches/0.5.23/thinking-by-default.patch",
        "patches/modules/sglrig_chat/thinking.py",
        "simulation/cpu/sglrig_scripted/script.py",
        "worker/sglrig_worker/loopback.c",
    ],
)
def test_a_runtime_is_named_by_its_contents_and_not_their_place(tmp_path, monkeypatch, name):
    shipped = recipe.recipe_for("0.5.23", "cpu").id
    for folder in ("deploy/locks", "kernels", "patches", "simulation/cpu", "worker"):
        shutil.copytree(ASSETS / folder, tmp_path / folder)
    monkeypatch.setattr(recipe, "ASSETS", tmp_path)
    monkeypatch.setattr(simulated, "CPU_PACKAGES", tmp_path / "simulation/cpu")
    monkeypatch.setattr(recipe, "LOCKS", tmp_path / "deploy/locks")
    monkeypatch.setattr(recipe, "find_series", lambda version: load_series(version, tmp_path / "patches"))
    assert recipe.recipe_for("0.5.23", "cpu").id == shipped

    with (tmp_path / name).open("a") as file:
        file.write("\n")
    assert recipe.recipe_for("0.5.23", "cpu").id != shipped
