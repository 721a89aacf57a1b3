"""A runtime that cannot be built is refused by name, before any host is contacted."""

import pytest

from sglrig.base.errors import Refused
from sglrig.deploy import commands
from sglrig.plan import make_plan
from sglrig.runtime import locks
from sglrig.runtime.build import wheels_python
from sglrig.series.prepare import recipes_of
from tests.support.trees import write_files
from tests.support.wheels import commit_all, write_wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def refusal(host_file, monkeypatch):
    monkeypatch.setattr(commands, "Connections", lambda *_, **__: pytest.fail("the host was contacted"))

    def of(**keys):
        with pytest.raises(Refused) as caught:
            commands.deploy(make_plan(host_file("kpro5", ssh="sandbox", **keys)))
        return str(caught.value)

    return of


def test_packages_add_to_the_lock_or_override_it_and_the_other_pins_stay(host_file, tmp_path, monkeypatch):
    wheel = write_wheel(tmp_path, "mine", "1.0+cu13", requires=["cowsay==6.1"])
    plan, plain = make_plan(host_file("kpro5", packages=["xgrammar==0.2.8", wheel.name])), make_plan("kpro5")
    new, old = (recipes_of(one)[one.base_runtime] for one in (plan, plain))
    after, before = (locks.versions_in(one.inputs["lock.txt"].decode()) for one in (new, old))
    assert dict(after.items() - before.items()) == {"xgrammar": "0.2.8", "cowsay": "6.1", "mine": wheel.name}
    assert before.keys() <= after.keys()
    assert [path.read_bytes() for path in new.wheels.values()] == [wheel.read_bytes()]
    assert plan.custom.packages[1].sha256 in new.inputs["lock.txt"].decode()

    monkeypatch.setattr(locks, "lock", lambda *_, **__: pytest.fail("it was resolved again"))
    assert recipes_of(plan)[plan.base_runtime] == new


@pytest.mark.drill
def test_a_package_that_does_not_exist(refusal):
    assert "needs xgrammar==99, which" in refusal(packages=["xgrammar==99", "cowsay"])


def test_a_wheel_that_is_damaged(refusal, tmp_path):
    write_files(tmp_path, {"mine-1-py3-none-any.whl": "<html>"})
    assert "mine-1-py3-none-any.whl is not a wheel" in refusal(packages=["mine-1-py3-none-any.whl"])


def test_each_pin_of_an_sglang_that_cannot_be_had(refusal, tmp_path):
    wheel = write_wheel(tmp_path, "sglang", requires=["xgrammar==99", "cowsay==6.1", "torch==99"])
    assert "needs xgrammar==99, torch==99, which" in refusal(sglang={"wheel": wheel.name})


def test_a_patch_that_does_not_apply(refusal, tmp_path):
    name = "sglang/srt/server_args.py"
    write_files(tmp_path, {"mine.patch": f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-absent\n+new\n"})
    assert "mine.patch does not apply" in refusal(patches=["mine.patch"])


def test_a_repository_without_the_commit_or_without_sglang(refusal, tmp_path):
    assert "cannot clone" in refusal(sglang={"git": "absent", "ref": "a" * 40})
    write_files(tmp_path, {"fork/README": ""})
    commit = commit_all(tmp_path / "fork")
    assert f"has no commit {'a' * 40}" in refusal(sglang={"git": "fork", "ref": "a" * 40})
    assert "has no python/pyproject.toml" in refusal(sglang={"git": "fork", "ref": commit[:9]})


def test_own_wheels_choose_the_python():
    assert wheels_python("a @ file:///a-1-cp39-abi3-linux_x86_64.whl\nb==1") is None
    assert wheels_python("a @ file:///a-1-cp312-cp312-linux_x86_64.whl") == "3.12"
    with pytest.raises(Refused, match="different Pythons"):
        wheels_python("/a-1-cp312-cp312-linux_x86_64.whl /b-1-cp311-cp311-linux_x86_64.whl")
