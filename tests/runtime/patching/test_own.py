"""The owner's patches, in each form in which people have them."""

import pytest

from sglrig.base.errors import Refused
from sglrig.runtime.patching.own import changes_of, read_patch

FILES = {"sglang/srt/a.py": b"one\ntwo\n"}
HUNK = "@@ -1,2 +1,2 @@\n one\n-two\n+2\n"


def git_diff(path, hunk=HUNK):
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n{hunk}"


PLAIN = git_diff("sglang/srt/a.py")
IN_A_CHECKOUT = git_diff("python/sglang/srt/a.py")
SITE = "/opt/sglang/lib/python3.12/site-packages/sglang/srt/a.py"


@pytest.fixture
def changes(tmp_path):
    def of(text):
        (tmp_path / "fix.patch").write_bytes(text.encode())
        return changes_of("fix.patch", read_patch(tmp_path / "fix.patch"), FILES.get)

    return of


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        IN_A_CHECKOUT,
        f"From 1a2b\nSubject: [PATCH] Fix\n\n---\n a.py | 2 +-\n\n{IN_A_CHECKOUT}-- \n2.39\n",
        git_diff("docs/a.md") + IN_A_CHECKOUT + git_diff("test/srt/test_a.py") + git_diff("README.md"),
        IN_A_CHECKOUT.replace("a/python", "python").replace("b/python", "python"),
        f"--- sglang/srt/a.py.orig\t2026-01-01\n+++ sglang/srt/a.py\t2026-01-02\n{HUNK}",
        f"--- {SITE}.orig\n+++ {SITE}\n{HUNK}",
        f"--- old/sglang/srt/a.py\n+++ new/sglang/srt/a.py\n{HUNK}",
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.rstrip(),
    ],
)
def test_each_form_makes_the_same_change(changes, text):
    assert {name: new for name, new in changes(text).items() if new} == {"sglang/srt/a.py": b"one\n2\n"}


def test_a_patch_may_add_delete_and_rename_files(changes):
    new = "diff --git a/sglang/b b/sglang/b\nnew file mode 100644\n--- /dev/null\n+++ b/sglang/b\n"
    moved = "diff --git a/sglang/srt/a.py b/sglang/c.py\nrename from sglang/srt/a.py\nrename to sglang/c.py\n"
    assert changes(new + "@@ -0,0 +1 @@\n+{}\n" + moved) == {
        "sglang/b": b"{}\n",
        "sglang/c.py": b"one\ntwo\n",
        "sglang/srt/a.py": None,
    }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is not a patch"),
        ("<html>Not found</html>", "is not a patch"),
        (PLAIN.replace(" one", " uno"), "does not apply"),
        (git_diff("sglang/srt/absent.py"), "does not apply"),
        (IN_A_CHECKOUT + git_diff("sgl-kernel/csrc/a.cu"), "changes sgl-kernel/csrc/a.cu, which is not in"),
        (IN_A_CHECKOUT + git_diff("python/pyproject.toml"), "changes python/pyproject.toml"),
        (git_diff("flashinfer/jit.py"), "changes flashinfer/jit.py"),
        (git_diff("test/test_a.py"), "changes test/test_a.py"),
        (git_diff("sglang/../../a.py"), "changes sglang/../../a.py"),
        (git_diff("../sglang/a.py"), "changes ../sglang/a.py"),
    ],
)
def test_one_that_cannot_be_applied_whole_is_refused_by_name(changes, text, complaint):
    with pytest.raises(Refused, match=f"fix.patch {complaint}"):
        changes(text)
