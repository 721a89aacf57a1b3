"""The tuner writes the table that the ranks read, for the shapes of their calls."""

import json
import subprocess
from pathlib import Path

import pytest

from sglrig.base.paths import HOSTS
from sglrig.deploy.tuning import tuner_words
from sglrig.host.rehearsal import rehearse
from sglrig.host.rehearsal.checkpoints import write_described
from sglrig.plan import make_plan
from sglrig.plan.units import launch
from sglrig.runtime import archives
from tests.support.toolkit import cuda_toolkit

pytestmark = pytest.mark.slow

ONE = [{"role": "both", "gpus": "0-1"}]
TORCH_INDEXER = {"SGLANG_OPT_USE_TILELANG_INDEXER": 0}
SHIPPED = {"blackwell": 16, "tiny-v4": 8, "sandbox-tiny-v4": 8}
CHANGED = {
    "DSpark": ({"profile": "deepseek-v4-flash-0731", "workers": ONE}, 32, "6"),
    "MTP": (
        {
            "profile": "deepseek-v4-flash",
            "workers": ONE,
            "args": {
                "speculative-algorithm": "EAGLE",
                "speculative-num-steps": 2,
                "speculative-eagle-topk": 1,
            },
        },
        32,
        "3",
    ),
    "DP attention": (
        {"workers": ONE, "env": TORCH_INDEXER, "args": {"enable-dp-attention": True, "dp-size": 2}},
        64,
        None,
    ),
}


@pytest.fixture
def seen(runtime, tmp_path):
    """Returns what the tuner of a plan's last worker sees, after checking that a rank of it sees the same."""

    def run(plan, with_the_compiler=False):
        worker, script = plan.workers[-1], Path(__file__).with_name("with_a_fake_card.py")
        folders = (
            {plan.models[0].source: str(write_described(plan.models[0].checkpoint, tmp_path / "v4"))}
            if plan.models[0].checkpoint
            else {}
        )
        worker = worker.reading(folders)
        argv = worker.argv
        env = launch.local_environment(worker, runtime) | {
            "PYTHONPATH": str(archives.pack(tmp_path)),
            "SGLRIG_KERNELS_HOME": str(tmp_path),
            "SGLANG_CACHE_DIR": str(tmp_path),
            "SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK": "1",
            "HF_HUB_OFFLINE": "1",
            "CUDA_HOME": str(cuda_toolkit(runtime, tmp_path / "cuda")),
            "FLASHINFER_WORKSPACE_BASE": str(tmp_path),
        }

        def ask(words):
            python = runtime / "bin/python"
            said = subprocess.run(
                [python, script, *words], env=env, cwd=runtime, capture_output=True, text=True, timeout=600
            )
            assert "{" in said.stdout, said.stderr[-4000:]
            return json.loads(said.stdout.splitlines()[-1])

        tuner, rank = ask(["tuner", *tuner_words(worker, tmp_path)]), ask(["rank", *argv[2:]])
        assert tuner == rank
        if with_the_compiler:
            assert ask(["compiler", rehearse.request(plan, argv)]) == {"build": rank["build"]}
        return tuner

    return run


def test_every_shipped_v4_host_is_tried():
    assert SHIPPED.keys() == {
        path.stem for path in HOSTS.iterdir() if make_plan(path.stem).models[0].sparse_mla
    }


@pytest.mark.parametrize(
    "host", [host if host == "blackwell" else pytest.param(host, marks=pytest.mark.drill) for host in SHIPPED]
)
def test_on_a_shipped_host(seen, host):
    assert seen(make_plan(host))["heads"] == SHIPPED[host]


@pytest.mark.drill
@pytest.mark.parametrize("change", CHANGED)
def test_with_settings_that_only_sglang_resolves(seen, host_file, change):
    keys, heads, draft_tokens = CHANGED[change]
    table = seen(make_plan(host_file("blackwell", **keys)))
    assert (table["heads"], table["key"]["SGLRIG_KERNELS_DRAFT_TOKENS"]) == (heads, draft_tokens)


@pytest.mark.drill
def test_what_a_deploy_compiles_is_what_the_tuner_and_the_ranks_load(seen):
    assert "/120f/" in seen(make_plan("blackwell"), with_the_compiler=True)["build"][0]
