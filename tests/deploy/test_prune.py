"""The real probe on a folder that stands for a host's disk, and the verdict on each thing in it."""

from pathlib import Path

import pytest

from sglrig.agent import layout
from sglrig.agent.jobs.download import COMPLETE, mark_origin
from sglrig.agent.probe.storage import storage
from sglrig.deploy.operate.prune import Entry, deletions, places, users
from sglrig.deploy.transaction import observe
from tests.support.fake_host import FakeHost
from tests.support.plans import PAIR


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "HOME", tmp_path / "home")
    monkeypatch.setattr(layout, "RUNTIMES", tmp_path / "runtimes")
    monkeypatch.setattr(layout, "ROOTS_CACHES", tmp_path / "root")
    return tmp_path


def model(hub, name, marked=True):
    folder = hub / f"models--{name.replace('/', '--')}"
    if marked:
        mark_origin(folder)
    (folder / "blobs").mkdir(parents=True)
    (folder / "blobs/weights").write_bytes(b"1" * 100_000)
    return folder


def test_only_what_sglrig_put_there_and_no_release_needs_is_prunable(disk, release):
    hub, shared, caches = (
        disk / "home/.cache/huggingface/hub",
        disk / "shared",
        disk / "home/.cache/sglang/runtimes",
    )
    (disk / "folder").mkdir()
    (disk / "folder/weights").symlink_to(model(hub, "a/linked") / "blobs/weights")
    host = FakeHost()
    for source in ("a/oldest", "a/model-fp8", str(disk / "folder")):
        host.deploy(live := release(PAIR, model=source))
    for name in ("a/oldest", "a/model", "a/model-fp8"):
        model(hub, name)
    model(hub, "owners/copied", marked=False)
    mark_origin(model(hub, "owners/then-deployed", marked=False))
    (hub / f"models--owners--then-deployed/{COMPLETE}-1").touch()
    for place in (hub, shared):
        (model(place, f"earlier/in-{place.name}", marked=False) / f"{COMPLETE}-1").touch()
    model(shared, "a/downloaded")
    for name in (live.stack.workers[0].runtime, "0.5.22-cuda-0123456789ab"):
        (layout.RUNTIMES / name).mkdir(parents=True)
        (caches / name).mkdir(parents=True)
    for path in (caches / "owners", caches.parent / "triton", disk / "home/services"):
        path.mkdir()

    found = storage([str(hub), str(shared)], [str(caches)], [str(disk / "folder")], [])
    entries = [Entry("", one, users(one, observe(host), "", live.stack)) for one in found]
    assert sorted((one.stored.kind, one.stored.name) for one in entries if one.is_prunable) == [
        ("cache", "0.5.22-cuda-0123456789ab"),
        ("runtime", "0.5.22-cuda-0123456789ab"),
        *(("weights", name) for name in ("a/downloaded", "a/model", "a/oldest", "earlier/in-hub")),
    ]
    used = {Path(one.stored.path).name: one.used_by for one in entries}
    assert (used["models--a--linked"], used["models--a--model-fp8"]) == (
        ["current release"],
        ["previous release"],
    )
    assert used["triton"] == used["services"] == ["any release"]
    assert all(one.bytes >= 100_000 for one in found if "models--" in one.path)


def test_the_runtime_of_a_first_deploy_that_never_finished_is_kept(disk, release):
    host = FakeHost()
    host.deploy(live := release(PAIR))
    host.machines[""].state = None
    (layout.RUNTIMES / live.stack.workers[0].runtime).mkdir(parents=True)
    assert [users(one, observe(host), "", live.stack) for one in storage([], [], [], [])] == [
        ["installed units"]
    ]


def to_delete(host, planned, *released):
    plans = [one.plan_for(one.deployed_from) for one in filter(None, [*released, planned])]
    planned = planned and plans[-1]
    found = storage(*places([one.on("") for one in plans]))
    entries = [Entry("", one, users(one, observe(host), "", planned)) for one in found]
    return [Path(path).name for path in deletions(entries)], entries


@pytest.fixture
def hub(disk, monkeypatch):
    monkeypatch.setattr(layout, "HUB_CACHE", disk / "home/.cache/huggingface/hub")
    return layout.HUB_CACHE


def test_weights_stay_if_they_hold_the_releases_template_or_the_host_file_names_them(hub, release):
    for name in ("a/with-template", "a/next", "a/unused"):
        (model(hub, name) / "snapshots/1").mkdir(parents=True)
    (template := hub / "models--a--with-template/snapshots/1/chat.jinja").symlink_to("../../blobs/weights")
    host, keys = FakeHost(), {"profile": "qwen3.6-27b"}
    host.deploy(live := release(PAIR, args={"chat-template": str(template)}, **keys))
    assert to_delete(host, release(PAIR, model="a/next", **keys), live)[0] == ["models--a--unused"]
    assert to_delete(host, None, live)[0] == []  # a file that does not plan may name any


def test_a_model_that_came_through_xet_frees_its_files_unless_another_has_them(hub, release):
    def shared(digit, *models):
        (blob := hub / "blobs" / (digit * 2) / (digit * 64)).parent.mkdir(parents=True)
        blob.write_bytes(b"1" * 1_000_000)
        for folder in models:
            (folder / "blobs" / digit).symlink_to(f"../../blobs/{digit * 2}/{blob.name}")
        return blob.name

    old, kept = model(hub, "a/old"), model(hub, "a/kept")
    own, _, left_behind = shared("a", old), shared("b", old, kept), shared("c")
    host = FakeHost()
    host.deploy(live := release(PAIR, model="a/kept"))
    paths, entries = to_delete(host, live, live)
    assert sorted(paths) == [own, left_behind, old.name]
    assert next(one.stored.bytes for one in entries if one.stored.name == "a/old") > 2_000_000
