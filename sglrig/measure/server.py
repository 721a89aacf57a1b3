"""Asks an endpoint what a measurement must know of it, and runs a client against it."""

import asyncio
import json
import os
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from sglrig.base import hints
from sglrig.base.errors import Failed
from sglrig.base.paths import cache_dir
from sglrig.base.processes import run_step
from sglrig.plan.model import LOOPBACK
from sglrig.plan.schema import DEFAULT_SGLANG
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import recipe_for
from sglrig.verify.clock import Clock
from sglrig.verify.contact import make_contact
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.server import Server
from sglrig.verify.transport import http_client

VERIFY_HINT = f"`{hints.command('verify', 'HOST')}` names the cause"
MOST_TOKENS_AT_ONCE = 20_000_000
T = TypeVar("T")


def contacted(endpoint: Endpoint, model: str | None = None) -> Endpoint:
    """Returns the endpoint with its model's name and its context, or raises if it does not answer."""
    endpoint = replace(endpoint, expected=replace(endpoint.expected, model=model or endpoint.expected.model))
    contact = ask(endpoint, lambda server: make_contact(server, endpoint))
    if contact.result.status == "fail":
        raise Failed(f"{endpoint.address.url}: {contact.result.detail}", VERIFY_HINT)
    return replace(endpoint, expected=contact.blank.expected, context=contact.blank.settings.context)


def ask(endpoint: Endpoint, question: Callable[[Server], Awaitable[T]]) -> T:
    async def asking() -> T:
        async with http_client(endpoint.address.key) as http:
            return await question(Server(endpoint.address, http, Clock(120, time.monotonic() + 300)))

    return asyncio.run(asking())


def client_runtime() -> Path:
    """Returns the runtime that has bench_serving."""
    return local_runtime(recipe_for(DEFAULT_SGLANG, "cpu"))


def run_client(endpoint: Endpoint, title: str, runtime: Path, words: Sequence[str], seconds: float) -> None:
    """Runs a runtime's Python, with no proxy and none of the user's other keys."""
    env = {name: os.environ[name] for name in ("PATH", "HOME", "SSL_CERT_FILE") if name in os.environ}
    env |= {"SGLANG_HOST_IP": LOOPBACK, "SGLANG_USE_CPU_ENGINE": "1", "HF_HUB_OFFLINE": "1"}
    argv, log = [str(runtime / "bin/python"), "-P", *words], cache_dir() / "logs/measure.log"
    run_step(title, argv, log, env | {"OPENAI_API_KEY": endpoint.address.key}, seconds)


def run_script(
    endpoint: Endpoint, title: str, runtime: Path, script: Path, job: object, seconds: float
) -> Any:
    """Runs a client that reads its job from one JSON file, and writes its result to another."""
    with tempfile.TemporaryDirectory(prefix="sglrig-measure-") as scratch:
        asked, answered = Path(scratch, "job.json"), Path(scratch, "result.json")
        asked.write_text(json.dumps(job))
        run_client(endpoint, title, runtime, list(map(str, [script, asked, answered])), seconds)
        return json.loads(answered.read_text())
