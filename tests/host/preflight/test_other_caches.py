"""The real probe, on Hugging Face caches in a folder."""

import json
import struct

import pytest

from sglrig.agent.jobs import link_snapshot
from sglrig.host.preflight import weights
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.plan import hub, make_plan
from sglrig.plan.units import hardening
from tests.support.trees import contents, write_files

MODEL, COMMIT = "Qwen/Qwen3.6-27B", "c" * 40


@pytest.fixture
def snapshot(tmp_path):
    folder = tmp_path / "theirs/models--Qwen--Qwen3.6-27B"
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})
    files = {"config.json": "{}", "tokenizer.json": "{}", "model.safetensors.index.json": index}
    write_files(
        folder, {"refs/main": COMMIT} | {f"snapshots/{COMMIT}/{name}": text for name, text in files.items()}
    )
    for name in "12":
        (folder / f"snapshots/{COMMIT}/{name}.safetensors").write_bytes(struct.pack("<Q", 2) + b"{}")
    return folder / "snapshots" / COMMIT


@pytest.fixture
def look(tmp_path, host_file):
    def look(commits=(), **keys):
        keys = {"hub_cache": str(tmp_path / "theirs"), "env": {"HF_HUB_CACHE": str(tmp_path / "own")}} | keys
        plan = hub.pinned(make_plan(host_file("kpro5", **keys)), dict(commits))
        return Agent(Connection()).ask(weights.questions(plan.on("")))

    return look


def link(facts, snapshot):
    assert weights.cached_commits([facts]) == {MODEL: COMMIT}
    own = facts.downloaded[MODEL].snapshot.partition("/snapshots/")[0]
    link_snapshot.main(own, hardening.mounted(str(snapshot)))


def test_a_whole_snapshot_is_linked_once_and_never_downloaded(look, snapshot, tmp_path):
    before, facts = contents(tmp_path / "theirs"), look()
    assert (weights.absent(facts), weights.to_link(facts)[MODEL].elsewhere) == ([], str(snapshot))
    link(facts, snapshot)
    facts = look({MODEL: COMMIT})
    assert (weights.absent(facts), weights.to_link(facts)) == ([], {})
    assert contents(tmp_path / "theirs") == before


@pytest.mark.parametrize("name", ["2.safetensors", "model.safetensors.index.json", "tokenizer.json"])
def test_a_snapshot_that_lacks_a_file_is_not_used(look, snapshot, name):
    (snapshot / name).unlink()
    assert weights.absent(look({MODEL: COMMIT})) == [MODEL]


def test_a_snapshot_that_the_workers_could_not_read_is_downloaded_with_a_warning(look, snapshot):
    (snapshot / "1.safetensors").chmod(0o600)
    assert weights.absent(look()) == [MODEL]
    assert "only its owner can read" in next(weights.warnings(look()))


def test_another_revision_is_not_used(look, snapshot):
    assert weights.absent(look(args={"revision": "v2"})) == [f"{MODEL}@v2"]


def test_weights_that_their_owner_deletes_or_that_are_no_longer_mounted_are_downloaded(look, snapshot):
    link(look(), snapshot)
    assert weights.absent(look({MODEL: COMMIT}, hub_cache=None)) == [MODEL]
    (snapshot / "1.safetensors").unlink()
    assert weights.absent(look({MODEL: COMMIT})) == [MODEL]


def test_two_machines_must_have_the_same_weights_in_a_folder(look, snapshot):
    first, same = look(model=str(snapshot)), look(model=str(snapshot))
    (snapshot / "2.safetensors").write_bytes(struct.pack("<Q", 2) + b"[]")
    assert list(weights.differences([first, same])) == []
    (problem,) = weights.differences([first, look(model=str(snapshot))])
    assert f"different weights in {snapshot}" in problem.message
