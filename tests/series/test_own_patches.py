"""The owner's patches go to another SGLang, on small made-up releases."""

import re
from pathlib import Path

import pytest

from sglrig.base.errors import Failed, Refused
from sglrig.plan.custom import read_custom
from sglrig.runtime import packages
from sglrig.runtime.patching.series import load_series
from sglrig.series import own_patches, prepare
from sglrig.series.edits import diff_of
from sglrig.series.repository import Repository
from tests.support.trees import contents, write_files

STOCK = {name: "".join(f"{name}{number}\n" for number in range(20)) for name in "abcd"}
MENDED = {name: text.replace(f"{name}4", "mended") for name, text in STOCK.items()}
RELEASES = {
    "1": STOCK,
    "2": {"a": STOCK["a"], "b": STOCK["b"].replace("b2", "new"), "c": MENDED["c"], "moved": STOCK["d"]},
    "3": STOCK | {"b": STOCK["b"].replace("b4", "theirs")},
}


@pytest.fixture
def on(tmp_path, monkeypatch):
    """Returns a release's series, and the patches as a host file on that release has them."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for module in (own_patches, packages, prepare):
        monkeypatch.setattr(module, "stock_tree", lambda version: tmp_path / version)
    for version, files in RELEASES.items():
        write_files(tmp_path / version / "sglang", files)
        write_files(tmp_path / "series", {f"{version}/series": ""})
    for name in STOCK:
        diff = diff_of(f"sglang/{name}", STOCK[name].encode(), MENDED[name].encode())
        write_files(tmp_path / "mine", {f"{name}.patch": diff})
    return lambda version: (
        load_series(version, tmp_path / "series"),
        read_custom(version, ["mine"], [], tmp_path / "host.yml"),
    )


def test_each_gets_its_verdict_and_then_applies_to_both_releases(on, tmp_path, capsys):
    originals = contents(tmp_path / "mine")
    with pytest.raises(Refused, match=r"b.patch does not apply(?s:.*)sglrig upgrade"):
        prepare.check_own_patches(*on("2"), "host.yml")
    own_patches.carry("host.yml", on("1"), on("2"))
    verdicts = dict(re.findall(r"  (\w).patch +(.*)", capsys.readouterr().out))
    assert verdicts == {"a": "clean", "b": "merged", "c": "no longer needed", "d": "merged"}
    assert [Path(one.path).parent.name for one in on("2")[1].patches] == ["mine", "2", "2", "2"]
    assert "+++ b/sglang/moved" in (tmp_path / "mine/2/d.patch").read_text()
    assert originals.items() <= contents(tmp_path / "mine").items()
    for version in "12":
        prepare.check_own_patches(*on(version), "host.yml")


def test_a_copy_is_not_used_once_its_original_has_changed(on, tmp_path):
    own_patches.carry("host.yml", on("1"), on("2"))
    original = tmp_path / "mine/b.patch"
    original.write_text(original.read_text().replace("mended", "better"))
    assert on("2")[1].patches[1].path == str(original)


def test_a_conflict_is_finished_by_hand_and_saved(on, tmp_path):
    with pytest.raises(Failed, match=r"1 of the 4 patches of host\.yml conflict") as caught:
        own_patches.carry("host.yml", on("1"), on("3"))
    assert not (tmp_path / "mine/3").exists()
    repository = Repository(Path(re.search(r"patch save (.*)", str(caught.value))[1]))
    with pytest.raises(Refused, match="git is not finished"):
        own_patches.save(repository.folder)

    write_files(repository.folder, {"sglang/b": MENDED["b"]})
    repository.git("add", "--update")
    repository.git("-c", "core.editor=true", "cherry-pick", "--continue")
    own_patches.save(repository.folder)
    assert [path.name for path in (tmp_path / "mine/3").iterdir()] == ["b.patch"]
    prepare.check_own_patches(*on("3"), "host.yml")
