"""`sglrig eval` on real SGLang, with SmolLM2's own weights and with coarsely rounded ones."""

import subprocess

import pytest

from tests.support.cli import sglrig
from tests.support.running import running

pytestmark = pytest.mark.drill

# Rounds each layer's matrices to 4 bits, with one scale for each row, as a careless quantiser would.
DAMAGE = """
import shutil, sys
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
path = shutil.copytree(source, sys.argv[1]) + "/model.safetensors"
weights = load_file(path)
for name, matrix in weights.items():
    if "proj" in name:
        step = matrix.abs().amax(1, keepdim=True) / 7
        weights[name] = (matrix / step).round() * step
save_file(weights, path + ".new", {"format": "pt"})
shutil.move(path + ".new", path)
"""


def test_a_model_that_passes_the_smoke_test_with_damaged_weights_scores_really_worse(
    runtime, host_file, tmp_path
):
    subprocess.run([runtime / "bin/python", "-c", DAMAGE, tmp_path / "damaged"], check=True)
    keys = {"workers": [{"role": "both"}], "base_port": 25000, "router": {"port": 25090}}
    host = host_file("smollm2", **keys)
    with running("run", host, until="Serving"):
        sglrig("eval", host, "--tasks", "recall", "--out", tmp_path)
        (sound,) = tmp_path.glob("*.json")
        again = sglrig("eval", host, "--against", sound, "--concurrency", "5")
    assert "within chance" in again
    host = host_file("smollm2", model=str(tmp_path / "damaged"), **keys)
    with running("run", host, until="Serving"):
        said = sglrig("eval", host, "--against", sound, expect=1)
    print(said)
    assert "really worse" in said
