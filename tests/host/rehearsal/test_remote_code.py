"""A checkpoint's own code, under `resolve`, from a hub cache on this machine."""

import json
import os
import subprocess

import pytest

from tests.support.cli import SGLRIG
from tests.support.drills import drills_but
from tests.support.trees import write_files

pytestmark = pytest.mark.slow

COMMIT = "c" * 40
CODE = """
import json, os
from transformers import LlamaConfig
json.dump(dict(os.environ), open({seen!r}, "w"))
class Own(LlamaConfig):
    model_type = "own"
"""


@pytest.mark.usefixtures("runtime")
@pytest.mark.parametrize("is_pinned", drills_but([False, True], False))
def test_it_runs_only_from_a_pinned_commit_and_without_the_operators_variables(
    host_file, tmp_path, is_pinned
):
    config = {
        "model_type": "own",
        "architectures": ["LlamaForCausalLM"],
        "auto_map": {"AutoConfig": "own.Own"},
    }
    files = {"config.json": json.dumps(config), "own.py": CODE.format(seen=str(seen := tmp_path / "seen"))}
    snapshot = {f"snapshots/{COMMIT}/{name}": text for name, text in files.items()}
    write_files(tmp_path / "hub/models--a--own", snapshot | {"refs/main": COMMIT})
    args = {"trust-remote-code": True} | ({"revision": COMMIT} if is_pinned else {})
    file = host_file("smollm2", model="a/own", args=args, workers=[{"role": "both"}])
    mine = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "HF_TOKEN": "mine", "ANY": "mine"}
    said = subprocess.run(
        [SGLRIG, "resolve", file], env=os.environ | mine, capture_output=True, text=True
    ).stderr
    assert (seen.exists(), "without trust-remote-code" in said) == (is_pinned, not is_pinned)
    if is_pinned:
        assert "mine" not in json.loads(seen.read_text()).values()
