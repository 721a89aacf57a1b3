"""The patcher, with a small series of its own. `test_real_tree.py` has the real one."""

import json

import pytest

from sglrig.base.errors import Failed, Refused
from sglrig.runtime.patching import tree as tree_module
from sglrig.runtime.patching.series import load_series
from sglrig.runtime.patching.tree import TreeState, find_tree
from tests.support.trees import contents, write_files


def diff(name, new):
    return f"--- a/sglang/srt/{name}\n+++ b/sglang/srt/{name}\n@@ -1 +1 @@\n-stock\n+{new}\n"


@pytest.fixture
def series(tmp_path):
    files = {"9.9/series": "a.patch\nb.patch\n", "modules/logic/__init__.py": "added\n"}
    write_files(tmp_path / "patches", files | {f"9.9/{x}.patch": diff(f"{x}.py", "fixed") for x in "ab"})
    return load_series("9.9", tmp_path / "patches")


def install(folder):
    files = {"_version.py": "__version__ = '9.9'\n", "srt/a.py": "stock\n", "srt/b.py": "stock\n"}
    write_files(folder / "sglang", files)


@pytest.fixture
def tree(tmp_path):
    install(tmp_path / "site")
    return find_tree(tmp_path / "site")


@pytest.mark.parametrize("layout", [".", "python", "lib/python3.12/site-packages"])
def test_the_package_is_found_in_each_layout(tmp_path, layout):
    install(tmp_path / layout)
    found = find_tree(tmp_path)
    assert (found.root, found.version) == (tmp_path / layout, "9.9")


def test_a_folder_without_sglang_is_refused(tmp_path):
    with pytest.raises(Refused, match="holds no sglang package"):
        find_tree(tmp_path)


def test_a_series_applies_whole_or_not_at_all(tree, series):
    (tree.root / "sglang/srt/b.py").write_text("the user's\n")
    before = contents(tree.root)
    with pytest.raises(Failed, match=r"b\.patch does not apply"):
        tree.apply(series)
    assert contents(tree.root) == before


def test_a_hard_link_into_a_cache_is_left_alone(tree, series, tmp_path):
    (tmp_path / "cached").hardlink_to(tree.root / "sglang/srt/a.py")
    tree.apply(series)
    assert (tree.root / "sglang/srt/a.py").read_text() == "fixed\n"
    assert (tmp_path / "cached").read_text() == "stock\n"


def test_an_edit_after_patching_is_never_overwritten(tree, series):
    tree.apply(series)
    (tree.root / "sglang/srt/a.py").write_text("the user's\n")
    before = contents(tree.root)
    assert tree.state(series) is TreeState.EDITED
    for action in (tree.revert, lambda: tree.apply(series)):
        with pytest.raises(Failed, match=r"a\.py changed after patching"):
            action()
    assert contents(tree.root) == before


def test_a_newer_series_replaces_an_older_one(tree, series):
    tree.apply(series)
    series.patches[0].write_text(diff("a.py", "better"))
    assert tree.state(series) is TreeState.OUTDATED
    tree.apply(series)
    assert (tree.root / "sglang/srt/a.py").read_text() == "better\n"


def test_a_record_from_before_tree_version_still_opens(tree, series):
    before = contents(tree.root)
    tree.apply(series)
    path = tree.root / "sglang/.sglrig/record.json"
    record = json.loads(path.read_text())
    del record["tree_version"]
    path.write_text(json.dumps(record))
    assert tree.state(series) is TreeState.PATCHED
    tree.revert()
    assert contents(tree.root) == before


def test_a_release_installed_over_a_patched_one_is_pristine_and_never_gets_the_old_files(tree, series):
    tree.apply(series)
    newer = {"_version.py": "__version__ = '10'\n", "srt/a.py": "newer\n", "srt/b.py": "stock\n"}
    write_files(tree.root / "sglang", newer)
    upgraded = find_tree(tree.root)
    assert (upgraded.state(series), upgraded.applied_series) == (TreeState.PRISTINE, None)
    upgraded.revert()
    assert {
        str(path): text.decode() for path, text in contents(tree.root / "sglang").items() if text
    } == newer


def test_a_checkout_that_was_never_installed_can_be_patched(tree, series):
    (tree.root / "sglang/_version.py").unlink()
    assert find_tree(tree.root).apply(series)


@pytest.mark.parametrize("writes", range(7))
def test_an_apply_that_was_cut_short_can_be_finished_and_undone(tree, series, monkeypatch, writes):
    before, replace, allowed = contents(tree.root), tree_module._replace, iter(range(writes))

    def replace_until_cut(path, content):
        next(allowed)
        replace(path, content)

    with monkeypatch.context() as patched:
        patched.setattr(tree_module, "_replace", replace_until_cut)
        with pytest.raises(StopIteration):
            tree.apply(series)
    assert tree.state(series) is not TreeState.PATCHED
    tree.apply(series)
    assert tree.state(series) is TreeState.PATCHED
    tree.revert()
    assert contents(tree.root) == before
