"""The work tree and the merge, on small made-up releases."""

import pytest

from sglrig.base.errors import Failed, Refused
from sglrig.runtime.patching.series import load_series
from sglrig.runtime.patching.store import Patch, nearest, write_series
from sglrig.series import workbench
from sglrig.series.rebase import carry
from sglrig.series.workbench import Workbench
from tests.support.trees import write_files

LINES = "".join(f"line {number}\n" for number in range(9))
HEADER = "Description: Fix it\nCases: default\nForwarded: no"
RELEASES = {
    "1": {},
    "2": {"a.py": "new\n" + LINES, "b.py": LINES.replace("line 2", "moved on")},
    "3": {"a.py": LINES.replace("line 4", "theirs"), "b.py": LINES.replace("line 4", "fixed")},
}


@pytest.fixture(autouse=True)
def releases(tmp_path, monkeypatch):
    for version, changed in RELEASES.items():
        write_files(
            tmp_path / version / "sglang/srt", dict.fromkeys(("a.py", "b.py", "c.py"), LINES) | changed
        )
    monkeypatch.setattr(workbench, "stock_tree", lambda version: tmp_path / version)


@pytest.fixture
def first(tmp_path):
    bench = Workbench.create(tmp_path / "first", "1", "1")
    bench.commit_release("1")
    for name in "abc":
        fix(bench, name, "fixed")
        bench.commit(Patch(name, HEADER, ""))
    return bench


def fix(bench, name, line):
    (bench.folder / f"sglang/srt/{name}.py").write_text(LINES.replace("line 4", line))
    bench.git("add", "--all")


def one_patch(tmp_path, version, stock, patched):
    """Makes a release of one file, and returns its series."""
    write_files(tmp_path / version / "sglang/srt", {"a.py": stock})
    bench = Workbench.create(tmp_path / f"bench-{version}", version, version)
    bench.commit_release(version)
    write_files(bench.folder / "sglang/srt", {"a.py": patched})
    bench.commit_all(f"a\n\n{HEADER}\n")
    return bench.patches()


def save(bench, root):
    return write_series(root, bench.version, bench.patches(), bench.same, {})


def verdicts(capsys):
    return dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())


def test_a_series_goes_through_git_unchanged(first, tmp_path):
    stored = [Patch.read(path) for path in sorted(save(first, tmp_path / "patches").glob("*.patch"))]
    again = Workbench.create(tmp_path / "again", "1", "1")
    again.commit_release("1")
    for patch in stored:
        again.apply(patch)
    assert again.patches() == stored == first.patches()


def test_each_patch_gets_its_verdict_and_one_that_still_applies_stands_once(first, tmp_path, capsys):
    save(first, tmp_path / "patches")
    second = Workbench.create(tmp_path / "second", "2", "1")
    carry(second, first.patches(), unneeded={"c"})
    assert verdicts(capsys) == {"a": "clean", "b": "merged", "c": "no longer needed"}
    assert (save(second, tmp_path / "patches") / "series").read_text() == "../1/a.patch\nb.patch\n"


def test_a_conflict_leaves_git_at_that_patch_and_can_be_finished(first, tmp_path, capsys):
    third = Workbench.create(tmp_path / "third", "3", "1")
    with pytest.raises(Failed, match=r"(?s)1 of 3 patches conflict.*cherry-pick --continue.*patch save"):
        carry(third, first.patches(), unneeded=set())
    assert verdicts(capsys) == {"a": "conflict in a.py", "b": "no longer needed", "c": "clean"}
    with pytest.raises(Refused, match="git is not finished"):
        third.patches()

    fix(third, "a", "theirs, fixed")
    third.git("-c", "core.editor=true", "cherry-pick", "--continue")
    assert [(patch.name, patch.header) for patch in third.patches()] == [("a", HEADER), ("c", HEADER)]


def test_a_variant_from_another_series_is_tried_before_a_conflict_is_called(tmp_path, capsys, monkeypatch):
    code = {
        "old": "a = 1\nb = 2\nc = 3\n",
        "other": "a = 1\nb = 20\nc = 3\n",
        "new": "z = 0\na = 1\nb = 20\nc = 3\n",
    }
    series = {
        name: one_patch(tmp_path, name, code[name], code[name].replace("b = ", "b = -")) for name in code
    }
    bench = Workbench.create(tmp_path / "carried", "new", "old")
    carry(bench, series["old"], set(), {"other": series["other"]})
    assert verdicts(capsys) == {"a": "merged with hunks from other"}
    assert (bench.folder / "sglang/srt/a.py").read_text() == "z = 0\na = 1\nb = -20\nc = 3\n"
    assert [patch.header for patch in bench.patches()] == [HEADER]


@pytest.mark.parametrize(
    ("upstream", "merged"),
    [
        ("a = 10\nb = 2\n", "a = 10\nhook()\nb = 2\n"),
        ("a = 1\nb = 20\n", "a = 1\nhook()\nb = 20\n"),
        ("a = 1\nnew()\nb = 2\n", "a = 1\nnew()\nhook()\nb = 2\n"),
        ("a = 10\nb = 20\n", None),  # the call has lost both its neighbours
        ("if a:\n    b = 2\n", None),
        ("a = 1\nelse:\nb = 2\n", None),  # the result is no Python
    ],
)
def test_a_call_stays_beside_a_changed_line_if_its_other_neighbour_is_there(tmp_path, upstream, merged):
    patches = one_patch(tmp_path, "old", "a = 1\nb = 2\n", "a = 1\nhook()\nb = 2\n")
    write_files(tmp_path / "new/sglang/srt", {"a.py": upstream})
    bench = Workbench.create(tmp_path / "carried", "new", "old")
    if merged:
        carry(bench, patches, set())
        assert (bench.folder / "sglang/srt/a.py").read_text() == merged
    else:
        with pytest.raises(Failed, match="1 of 1 patches conflict"):
            carry(bench, patches, set())


def test_a_patch_stops_requiring_one_that_was_dropped():
    patch = Patch("c", "Description: x\nRequires: a,\n b\nForwarded: no", "")
    assert patch.requiring_only(["b", "c"]).header == "Description: x\nRequires: b\nForwarded: no"
    assert patch.requiring_only(["c"]).header == "Description: x\nForwarded: no"


def test_changing_a_shared_patch_leaves_the_other_series_as_it_was(first, tmp_path):
    root = tmp_path / "patches"
    save(first, root)
    second = Workbench.create(tmp_path / "second", "2", "1")
    carry(second, first.patches(), unneeded=set())
    save(second, root)
    before = [path.read_text() for path in load_series("2", root).patches]

    fix(first, "c", "better")
    first.git("commit", "--amend", "--no-edit")
    save(first, root)
    assert "+better" in (root / "1/c.patch").read_text()
    assert [path.read_text() for path in load_series("2", root).patches] == before


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ("Fix a thing", "not a patch's name"),
        ("d\n\nDescription: x", "no Cases or Forwarded"),
        (f"a\n\n{HEADER}", "two"),
    ],
)
def test_a_commit_that_is_no_patch_is_refused(first, message, complaint):
    fix(first, "a", "again")
    first.git("commit", "--message", message)
    with pytest.raises(Refused, match=complaint):
        first.patches()


def test_work_that_is_in_no_commit_is_refused(first):
    fix(first, "a", "forgotten")
    with pytest.raises(Refused, match="in no commit"):
        first.patches()


@pytest.mark.parametrize(
    ("version", "wanted"),
    [("0.5.15.post1", "0.5.14"), ("0.5.18", "0.5.22"), ("0.6.0", "0.5.23"), ("1.1", "1.0.1")],
)
def test_the_nearest_series_is_carried(version, wanted):
    assert nearest(version, ["0.5.14", "0.5.22", "0.5.23", "1.0.1"]) == wanted
