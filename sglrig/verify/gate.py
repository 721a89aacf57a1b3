"""The gate that ends each deploy and each run: reasoning and a tool call, through the router."""

import textwrap

from openai import DefaultHttpxClient, OpenAI

from sglrig.console import say, step
from sglrig.errors import Failed
from sglrig.plan.model import Model
from sglrig.verify.checks import Result, check_answer, check_tool_call

START_SECONDS = 3 * 3600  # a first start may download 160 GB of weights
REQUEST_SECONDS = 600  # a first request may compile kernels


def router_client(url: str, timeout: float) -> OpenAI:
    direct = DefaultHttpxClient(trust_env=False)  # the router is on loopback, never behind a proxy
    return OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=timeout, http_client=direct)


def pass_gate(url: str, model: Model, quiet: bool = False) -> None:
    """Shows what the model wrote, and raises unless every check passed or does not apply."""
    with router_client(url, REQUEST_SECONDS) as client, step("Ask through the router"):
        results = [check(client, model) for check in (check_answer, check_tool_call)]
    if not quiet:
        say("\n" + "\n\n".join(map(_shown, results)) + "\n")
    if model.scripted and not quiet:
        say("Only the weights are scripted. SGLang, its patches, any KV transfer and the router are real.")
    if failed := [f"{result.name}: {result.detail}" for result in results if result.status == "fail"]:
        raise Failed("the services run, but fail the gate", evidence="\n".join(failed))


def _shown(result: Result) -> str:
    reply = result.reply
    rows = [("asked", result.question), ("reasoning", reply.reasoning), ("answer", reply.content)]
    rows += [("call", f"{name}({arguments})") for name, arguments in reply.calls]
    heading = f"{result.status.upper()}  {result.name}" + (f": {result.detail}" if result.detail else "")
    return "\n".join(
        [heading, *(f"  {key:<10} {textwrap.shorten(text, 400)}" for key, text in rows if text.strip())]
    )
