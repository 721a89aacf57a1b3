"""Reads the evidence of all the checks, asks what else it must, and names each cause once."""

from collections.abc import Sequence
from dataclasses import dataclass

from sglrig.verify.checks.base import Check, Result
from sglrig.verify.contact import Contact
from sglrig.verify.diagnosis.causes import CAUSES
from sglrig.verify.diagnosis.inquiry import Inquiry
from sglrig.verify.diagnosis.rules import explain
from sglrig.verify.exchange import Exchange
from sglrig.verify.replies import Json


@dataclass(frozen=True)
class Finding:
    cause: str
    summary: str
    checks: list[str]
    evidence: list[str]
    fix: str
    curl: str
    request: Json | None


async def diagnose(contact: Contact, results: Sequence[Result], checks: Sequence[Check]) -> list[Finding]:
    inquiry, server = Inquiry(contact), contact.blank.server
    by_name = {check.name: check for check in checks}
    findings: dict[str, Finding] = {}
    for result in results:
        if result.status != "fail":
            continue
        verdict = await explain(result, by_name.get(result.name), inquiry)
        if verdict.cause not in findings:
            seen = result.exchange
            shown = (
                verdict.exchange
                or seen
                or Exchange(server.address.url, inquiry.settings.route, has_key=bool(server.address.key))
            )
            evidence = [f"{result.name}: {result.detail}"]
            if seen and seen.body and seen.summary() not in result.detail:
                evidence.append(f"{seen.path}: {seen.summary()}")
            evidence += filter(None, verdict.evidence)
            summary, fix = CAUSES[verdict.cause]
            curl = shown.curl(server.clock.silence((shown.body or {}) | {"stream": False}, has_begun=False))
            findings[verdict.cause] = Finding(verdict.cause, summary, [], evidence, fix, curl, shown.body)
        findings[verdict.cause].checks.append(result.name)
    return list(findings.values())
