"""The keys `sglang`, `patches` and `packages`. Planning them contacts nothing."""

import shutil
from pathlib import Path

import pytest

from sglrig.base.paths import PATCHES, own_series_dir
from sglrig.plan import make_plan
from sglrig.plan.model import Plan
from sglrig.plan.show import describe
from sglrig.runtime.custom import Custom
from sglrig.runtime.recipe import recipe_for
from tests.support.plans import refusal
from tests.support.trees import write_files
from tests.support.wheels import write_wheel

COMMIT = "1234567890abcdef1234567890abcdef12345678"
GIT = {"git": "ssh://git@example.invalid/sglang", "ref": COMMIT}


@pytest.fixture
def plan(host_file):
    return lambda **keys: make_plan(host_file("kpro5", **keys))


def test_a_host_file_without_them_has_the_plan_and_the_runtime_that_it_always_had(plan):
    assert plan().custom == Custom()
    assert plan() == plan(patches=[], packages=[])
    assert plan().workers[0].runtime == recipe_for("0.5.23", "cuda", kernels=False).id


def test_each_input_is_part_of_the_runtimes_name(plan, tmp_path):
    write_files(tmp_path, {"a.patch": "a", "b.patch": "b"})
    names = [
        plan().workers[0].runtime,
        plan(sglang=GIT).workers[0].runtime,
        plan(sglang=GIT | {"ref": "abcdef0"}).workers[0].runtime,
    ]
    names += [
        plan(patches=order).workers[0].runtime for order in (["a.patch", "b.patch"], ["b.patch", "a.patch"])
    ]
    names += [
        plan(packages=[f"flashinfer-python=={version}"]).workers[0].runtime for version in ("0.7.3", "0.7.4")
    ]
    for content in "12":
        write_files(tmp_path, {"a.patch": content})
        names.append(plan(patches=["a.patch"]).workers[0].runtime)
        names.append(plan(packages=[write_wheel(tmp_path, "extra", code=content).name]).workers[0].runtime)
        names.append(
            plan(sglang={"wheel": write_wheel(tmp_path, "sglang", code=content).name}).workers[0].runtime
        )
    assert len(set(names)) == len(names)


def test_spellings_and_places_are_not(plan, tmp_path):
    write_files(
        tmp_path, {"a.patch": "a\n", "in/2-a.diff": "\ufeffa\r\n", "in/10-b.patch": "b", "in/README": ""}
    )
    assert (
        plan(patches="in/").workers[0].runtime
        == plan(patches=["a.patch", str(tmp_path / "in/10-b.patch")]).workers[0].runtime
    )
    assert (
        plan(packages=["B", "A_b == 1"]).workers[0].runtime
        == plan(packages=["a-b==1", "b"]).workers[0].runtime
    )
    assert plan(sglang={"git": f"git+{GIT['git']}", "ref": COMMIT.upper()}) == plan(sglang=GIT)


def test_a_folders_series_file_gives_its_order(plan, tmp_path):
    write_files(
        tmp_path / "in", {"a.patch": "a", "b.patch": "b", "c.patch": "c", "series": "b.patch\n# c\na.patch"}
    )
    assert [Path(one.path).name for one in plan(patches=["in"]).custom.patches] == ["b.patch", "a.patch"]


def test_the_plan_shows_them_and_can_be_stored(plan, tmp_path):
    write_files(tmp_path, {"a.patch": "a"})
    wheel = write_wheel(tmp_path, "extra")
    planned = plan(sglang=GIT, patches=["a.patch"], packages=["b==1", wheel.name])
    for text in (f"commit {COMMIT}", "a.patch", "b==1", wheel.name, "a deploy makes one on this machine"):
        assert text in describe(planned)
    assert Plan.model_validate_json(planned.model_dump_json()) == planned


def test_a_series_that_this_machine_has_carried_can_be_planned(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    shutil.copytree(PATCHES / "0.5.23", own_series_dir() / "2.0")
    assert plan(sglang="2.0").workers[0].runtime.startswith("2.0-cuda-")
    (own_series_dir() / "2.0/cuda.txt").write_text("sglang==2.0")
    recipe = recipe_for("2.0", "cuda", kernels=False)
    assert plan(sglang="2.0").workers[0].runtime == recipe.id
    assert {"patches/2.0/series", "patches/modules/sglrig_chat/thinking.py"} <= recipe.inputs.keys()


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"sglang": GIT | {"ref": "main"}}, "'main', which is not a commit's hash"),
        ({"sglang": {"git": GIT["git"]}}, "sglang has git\n  help: write it as in"),
        ({"sglang": GIT | {"wheel": "a.whl"}}, "sglang has git and ref and wheel"),
        ({"sglang": {"git": "a", "rev": COMMIT}}, "did you mean ref?"),
        ({"sglang": GIT | {"git": "https://me:secret@example.invalid/a"}}, "has a password"),
        ({"sglang": {"wheel": "absent.whl"}}, "absent.whl: No such file"),
        ({"sglang": {"wheel": "host.yml"}}, "host.yml is no wheel of sglang"),
        ({"patches": ["absent.patch"]}, "absent.patch: No such file"),
        ({"patches": ["."]}, "holds no .patch or .diff file"),
        ({"patches": ["/dev/zero"]}, "is not a file of at most 20 MB"),
        ({"patches": [{"a": "b"}]}, "patches must be text"),
        ({"packages": ["a=1"]}, "'a=1', which is neither a requirement nor a wheel"),
        ({"packages": ["--index-url=http://example.invalid"]}, "neither a requirement"),
        ({"packages": ["a @ git+https://example.invalid/a"]}, "cannot be locked by its hash"),
        ({"packages": ["a==1", "A==2"]}, "names a twice"),
        ({"packages": ["sglang==1"]}, "SGLang itself"),
        ({"packages": ["a.whl"]}, "not named as a wheel is"),
        ({"packages": ["a-1-py3-none-any.whl"]}, "a-1-py3-none-any.whl: No such file"),
    ],
)
def test_what_cannot_be_pinned_or_found_is_refused(host_file, keys, complaint):
    said = refusal(host_file("kpro5", **keys))
    assert complaint in said
    assert "secret" not in said
