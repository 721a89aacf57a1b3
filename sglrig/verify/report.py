"""A report as a table, as JSON and as JUnit."""

import json
from collections import Counter
from dataclasses import asdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sglrig.base.console import table
from sglrig.verify.diagnosis import Finding
from sglrig.verify.key import keyless
from sglrig.verify.suite import Report


def as_table(report: Report) -> str:
    rows = table((result.status.upper(), result.name, result.detail) for result in report.results)
    count = Counter(result.status for result in report.results)
    total = f"{report.url}: {count['pass']} passed, {count['fail']} failed, {count['skip']} skipped"
    return "\n\n".join([rows, *map(explained, report.findings), total])


def explained(finding: Finding) -> str:
    lines = [f"cause [{finding.cause}]: {finding.summary}", *(f"  | {line}" for line in finding.evidence)]
    lines += [f"  fails: {'; '.join(finding.checks)}", f"  fix:   {finding.fix}", f"  see:   {finding.curl}"]
    return _keyless("\n".join(lines))


def as_json(report: Report, *others: Report) -> str:
    """With several models, `models` has each one's result, and the top has that of the first that failed."""
    documents = [_document(one) for one in (report, *others)]
    top = next((one for one in documents if not one["ok"]), documents[0])
    return _keyless(json.dumps(top | ({"models": documents} if others else {}), indent=2))


def _document(report: Report) -> dict[str, object]:
    fields = ("name", "status", "detail", "passed", "samples", "seconds")
    return {
        "ok": report.ok,
        "url": report.url,
        "model": report.model,
        "checks": [{name: getattr(result, name) for name in fields} for result in report.results],
        "diagnosis": [asdict(finding) for finding in report.findings],
    }


def as_junit(report: Report, *others: Report) -> str:
    root = Element("testsuites")
    for one in (report, *others):
        _add_suite(root, one, f" {one.model}" if others else "")
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _add_suite(root: Element, report: Report, model: str) -> None:
    count = Counter(result.status for result in report.results)
    totals = {"tests": len(report.results), "failures": count["fail"], "errors": 0, "skipped": count["skip"]}
    suite = SubElement(
        root, "testsuite", {key: str(n) for key, n in totals.items()}, name=f"sglrig verify{model}"
    )
    for result in report.results:
        case = SubElement(
            suite, "testcase", name=result.name, classname=f"verify{model}", time=str(result.seconds)
        )
        if result.status == "fail":
            causes = [explained(finding) for finding in report.findings if result.name in finding.checks]
            SubElement(case, "failure", message=result.detail).text = "\n".join(causes)
        elif result.status == "skip":
            SubElement(case, "skipped", message=result.detail)
        elif result.detail:
            SubElement(case, "system-out").text = result.detail


def _keyless(text: str) -> str:
    return keyless(text, shortest=9)  # a request sends the server's earlier words back
