"""The smoke test that ends each deploy and each run: checks that a sound server cannot fail by chance."""

import textwrap

from sglrig.base.console import say, step
from sglrig.base.errors import Failed, Problem
from sglrig.plan import simulations
from sglrig.verify.checks import SMOKE_TEST
from sglrig.verify.checks.base import Result
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.suite import Limits, Report, verify

START_SECONDS = 3 * 3600  # a first start may read 160 GB of weights from a slow disk
_LIMITS = Limits(request_seconds=600)  # a first request may compile kernels
_IN_FULL = ("answer", "tool call")


def smoke_test(endpoint: Endpoint, quiet: bool = False) -> Report:
    """Runs the checks, shows what the model wrote, and raises with the diagnosis if a check fails."""
    with step(f"Ask through the router{endpoint.which_model}"):
        report = verify(endpoint, _LIMITS, SMOKE_TEST)
    if not quiet:
        whole = [_shown(result) for result in report.results if result.name in _IN_FULL]
        rest = [result for result in report.results[1:] if result.name not in _IN_FULL]
        say("\n" + "\n\n".join([*whole, "\n".join(map(_heading, rest))]) + "\n")
        if endpoint.model and (disclaimer := simulations.disclaimer(endpoint.model)):
            say(disclaimer)
    if not report.ok:
        failed = [f"{result.name}: {result.detail}" for result in report.results if result.status == "fail"]
        causes = [
            Problem(finding.summary, f"{finding.fix}\n{finding.curl}", "\n".join(finding.evidence))
            for finding in report.findings
        ]
        raise Failed(
            f"the services run, but fail the smoke test{endpoint.which_model}",
            evidence="\n".join(failed),
            more=causes,
        )
    return report


def _heading(result: Result) -> str:
    return f"{result.status.upper()}  {result.name}" + (f": {result.detail}" if result.detail else "")


def _shown(result: Result) -> str:
    rows = []
    if result.status == "pass" and result.exchange and result.exchange.body:
        reply, question = result.exchange.reply, result.exchange.body["messages"][0]["content"]
        rows = [("asked", question), ("reasoning", reply.reasoning), ("answer", reply.content)]
        rows += [("call", f"{call.name}({call.arguments})") for call in reply.calls]
    lines = [f"  {key:<10} {textwrap.shorten(text, 400)}" for key, text in rows if text.strip()]
    return "\n".join([_heading(result), *lines])
