"""Who gets past the proxy to smg and to real workers, under `sglrig run`."""

import json
import subprocess
from pathlib import Path

import httpx2
import pytest
import uvloop
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

from sglrig.agent import listeners
from sglrig.agent.probe.deployment import digest_of_key
from sglrig.agent.registration import smg_key
from sglrig.agent.router.proxy import Proxy
from sglrig.agent.router.usage import tokens_in
from sglrig.deploy.run import router_folder
from sglrig.plan.ports import Block
from sglrig.verify.exchange import PATHS
from tests.support.cli import sglrig
from tests.support.running import service_processes

pytestmark = pytest.mark.slow

PAGES = [{"Origin": "https://other.example"}, {"Host": "other.example"}, {"Sec-Fetch-Site": "cross-site"}]


def status(method, url, headers=None):
    return httpx2.request(method, url, headers=headers, content="{}", trust_env=False).status_code


def test_nothing_listens_beyond_loopback(serving):
    assert listeners.of_processes(service_processes(serving)) == []


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_a_web_page_gets_nothing_from_a_workers_own_ports(serving, page):
    prefill = serving.workers[0]
    for method, url in (
        ("POST", f"{prefill.url}/configure_logging"),
        ("GET", f"{prefill.url}/server_info"),
        ("PUT", f"http://127.0.0.1:{Block(prefill.port).bootstrap}/route"),
    ):
        assert status(method, url, page) == 403


def test_smgs_own_port_needs_a_key_that_no_command_line_shows(serving):
    smg, key = serving.router.url, smg_key(router_folder(serving))
    routes = ("DELETE /workers/1", "POST /workers", "POST /v1/chat/completions", "POST /flush_cache")
    assert {status(route.split()[0], smg + route.split()[1]) for route in routes} == {401}
    assert "model_path" not in httpx2.get(f"{smg}/get_server_info", trust_env=False).text
    assert status("GET", f"{smg}/workers", {"Authorization": f"Bearer {key}"}) == 200
    assert key not in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)


def test_a_command_finds_the_run_although_its_file_has_changed(serving, tmp_path):
    text = (file := Path(serving.file)).read_text()
    (request := tmp_path / "request.json").write_text(json.dumps({"input": "Hello there"}))
    try:
        file.write_text(f"{text}workers: [broken\n")
        assert "Hello there" in sglrig("prompt", file, request)
    finally:
        file.write_text(text)


@pytest.mark.parametrize("share_cache", [False, True])
@pytest.mark.parametrize("api", PATHS)
def test_one_key_cannot_see_anothers_prompt_in_the_cache(serving, tmp_path, api, share_cache):
    """The proxy runs here, with named keys, in front of the stack's smg."""
    keys = {name: {"sha256": digest_of_key(name), "limit": None} for name in ("ann", "ben")}
    (file := tmp_path / "keys.json").write_text(json.dumps({"format": 1, "keys": keys}))
    options = {"upstream_key": smg_key(router_folder(serving)), "envelope": True, "share_cache": share_cache}
    text = f"{api} {share_cache} " + "a private word " * 100
    body = {"input": text, "max_output_tokens": 2} if api == "responses" else {"max_tokens": 2}
    body |= {"model": "demo"} | ({} if "input" in body else {"messages": [{"role": "user", "content": text}]})

    async def hits():
        proxy, found = Proxy(serving.router.url, None, named_keys=str(file), **options), []
        async with Client(Server(proxy.app)) as client:
            for key in ("ann", "ann", "ben", ""):
                answer = await (await client.post(PATHS[api], json=body, headers={"x-api-key": key})).json()
                tokens = tokens_in(answer["usage"])
                found.append(tokens["prompt_tokens"] - tokens.get("cached_tokens", 0) < len(text) / 2)
        return found

    assert uvloop.run(hits()) == [False, True, share_cache, share_cache]
