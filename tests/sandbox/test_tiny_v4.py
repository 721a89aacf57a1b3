"""The tiny V4 under systemd, with the default `kernels: auto`. The tests run in order."""

import json
import subprocess
from pathlib import Path

import httpx2
import pytest

from sglrig.agent import layout
from sglrig.agent.messages import RunJob
from sglrig.agent.router import SMG_KEY
from sglrig.deploy.host import apply_on
from sglrig.deploy.tuning import tuning_jobs
from sglrig.host.remote.connections import reach
from sglrig.plan import make_plan
from sglrig.runtime.build import TINY_V4_WEIGHTS
from sglrig_tiny_v4.cases import prompt
from sglrig_tiny_v4.serving import TOP_TOKENS
from tests.support.cli import sglrig
from tests.support.lab import lend_base_runtime
from tests.support.sandbox import sh
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

HOST = "sandbox-tiny-v4"
PLAN = make_plan(HOST)
OURS = "auto, hooks live (attention: triton; indexer: triton; table: /var/lib/sglrig/"
DROP_IN = "/etc/systemd/system/sglrig-decode-0.service.d"


@pytest.fixture(scope="module", autouse=True)
def deployed(sandbox):
    lend_base_runtime(sandbox)
    yield sglrig("deploy", HOST)
    sh(f"rm -rf {DROP_IN}")
    sglrig("remove", "--yes", HOST)


def test_the_deploy_tunes_and_the_ranks_serve_on_our_kernels(deployed):
    assert "ok  Tune the kernels for prefill-0" in deployed
    assert f"Kernels: {OURS}" in deployed
    assert json.loads(sglrig("status", HOST, "--json"))["kernels"].startswith(OURS)


def test_a_tuning_that_fails_is_reported(capsys, host_file):
    (job,), _ = tuning_jobs(make_plan(host_file(HOST, args={"no-such-flag": 1}))).values()
    with reach(PLAN) as connection:
        assert not apply_on(connection, RunJob(layout.MAIN, job)).succeeded
    assert "--no-such-flag" in capsys.readouterr().err


def test_the_log_probabilities_through_the_router_are_the_references(runtime, tmp_path):
    def reply(tokens):
        sampling = {"temperature": 0, "max_new_tokens": 7, "ignore_eos": True}
        body = {"model": PLAN.models[0].name, "input_ids": tokens, "sampling_params": sampling}
        body |= {"return_logprob": True, "top_logprobs_num": TOP_TOKENS}
        # The proxy does not pass this route.
        url, key = (
            f"{PLAN.router.url}/generate",
            sh(f"cat {layout.ROUTER_RUN / SMG_KEY}"),
        )
        headers = {"Authorization": f"Bearer {key}"}
        answer = httpx2.post(url, json=body, headers=headers, trust_env=False, timeout=900).json()
        return (answer[0] if isinstance(answer, list) else answer)["meta_info"] | {"prompt": tokens}

    # Decode pools rows from the states that prefill sent, at the tokens 128 and 260.
    replies = [reply(prompt("router", length)) for length in (126, 258)]
    lost_token = replies[0] | {"prompt": [*replies[0]["prompt"][:100], *replies[0]["prompt"][101:]]}
    (tmp_path / "replies.json").write_text(json.dumps([*replies, lost_token]))
    script = Path(__file__).parents[1] / "kernels/tiny_v4_replies.py"
    said = subprocess.check_output(
        [runtime / "bin/python", script, runtime / TINY_V4_WEIGHTS, tmp_path / "replies.json"]
    )
    assert [one["passes"] for one in json.loads(said)] == [True, True, False], said


def test_gpu_test_runs_the_tiny_v4_on_the_host_and_then_each_check():
    said = sglrig("gpu-test", HOST)
    assert "PASS  triton short" in said
    assert "PASS  tiny V4, on the CPU, as a rehearsal" in said
    assert "PASS  /v1/messages" in said


def test_a_rank_that_looks_for_another_table_fails_a_deploy_and_status():
    drop_in = "[Service]\nEnvironment=SGLRIG_KERNELS_DRAFT_TOKENS=3\n"
    restart = "systemctl daemon-reload && systemctl restart sglrig-decode-0"
    sh(f"mkdir {DROP_IN} && cat > {DROP_IN}/own.conf && {restart}", drop_in, seconds=900)
    eventually(lambda: '"table"' in sh("cat /run/sglrig-decode-0/kernels-*.json"))
    for command in ("deploy", "status"):
        said = sglrig(command, HOST, expect=1)
        assert "the kernels' table has winners, and a rank of decode-0 does not use it" in said
        assert "SGLRIG_KERNELS_DRAFT_TOKENS: unset for the tuner, 3 for the rank" in said
