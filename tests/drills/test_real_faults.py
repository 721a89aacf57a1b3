"""Faults in real SGLang, under `sglrig run`. The restarts are drilled on the stand-in."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from sglrig.agent.canary.health import IDLE_SILENCE
from sglrig.base.apt import install_packages
from sglrig.deploy.run import started
from sglrig.plan import make_plan
from tests.support.cli import sglrig
from tests.support.health import group, inside, samples
from tests.support.stack import client

pytestmark = pytest.mark.drill


def first_finding(plan, stack):
    return next((found for _, found in samples(plan, stack) if found), None)


def test_the_kernels_hooks_are_live_in_the_workers(host_file):
    assert "Kernels: triton, hooks live" in sglrig("run", host_file("demo", kernels="triton"), "--once")


def test_a_frozen_scheduler_is_named():
    plan = make_plan("demo")
    with started(plan) as stack:
        (scheduler,) = (
            pid for pid, name in group(stack.children["decode-0"].process.pid) if "schedul" in name
        )
        os.kill(scheduler, signal.SIGSTOP)
        assert first_finding(plan, stack) == [("decode-0", "frozen")]


def test_a_worker_that_dies_ends_each_apis_stream_with_its_error():
    plan, text = make_plan("demo"), "word " * 2000
    asked = {"model": "demo", "messages": [{"role": "user", "content": text}], "max_tokens": 20_000}
    with started(plan) as stack, client(plan.url) as router:
        direct = anthropic.DefaultHttpxClient(trust_env=False)
        claude = anthropic.Anthropic(base_url=plan.url, api_key="none", max_retries=0, http_client=direct)
        chat = iter(router.chat.completions.create(**asked, stream=True))
        message = iter(claude.messages.create(**asked, stream=True))
        response = iter(router.responses.create(model="demo", input=text, stream=True))
        assert any(chunk.choices[0].delta.content for chunk in chat)
        assert any(event.type == "content_block_delta" for event in message)
        assert any(event.type == "response.output_text.delta" for event in response)
        stack.children["decode-0"].signal_group(signal.SIGKILL)
        with pytest.raises(openai.APIError):
            list(chat)
        with pytest.raises(anthropic.APIStatusError, match="api_error"):
            list(message)
        *_, last = response
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")


def test_a_blocked_transfer_is_blamed_on_decode(network):
    install_packages([] if shutil.which("nft") else ["nftables"])
    plan = make_plan("demo")
    ports = "{MC_MIN_RPC_PORT}-{MC_MAX_RPC_PORT}".format_map(plan.workers[1].env)
    with inside(network["a"]), started(plan) as stack:
        assert [found for _, found in samples(plan, stack, seconds=20)] == [[], []]
        chain = f"type filter hook input priority 0; tcp dport {ports} drop;"
        subprocess.run(["nft", f"table inet hang {{ chain c {{ {chain} }}; }}"], check=True)
        assert first_finding(plan, stack) == [("decode-0", "transfer")]
        assert [name for name, child in stack.children.items() if child.process.poll() is not None] == []


def test_a_long_prefill_is_no_finding(host_file):
    """In one step, on one core, SmolLM2's scheduler is silent for longer than a frozen one may be."""
    args = {"chunked-prefill-size": -1, "mem-fraction-static": 0.5}
    plan, silences = make_plan(host_file("smollm2", workers=[{"role": "both"}], args=args)), []
    messages = [{"role": "user", "content": "word " * 7900}]
    with started(plan) as stack, client(plan.url) as router, ThreadPoolExecutor() as pool:
        create = router.chat.completions.create
        asked = pool.submit(create, model="smollm2", messages=messages, max_tokens=1, timeout=600)
        for now, found in samples(plan, stack, seconds=600):
            assert found == []
            silences.append(now["worker-0"].silence)
            if asked.done():
                break
    assert asked.result().choices
    if max(silences) < IDLE_SILENCE:
        pytest.skip(f"this CPU prefills too quickly to tempt the canary: {max(silences):.0f} s")
