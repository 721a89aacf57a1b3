"""A report as a table, as JSON and as JUnit."""

import json
from collections import Counter
from dataclasses import asdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sglrig.verify.diagnosis import Finding
from sglrig.verify.key import api_key
from sglrig.verify.suite import Report


def as_table(report: Report) -> str:
    width = max(len(result.name) for result in report.results)
    rows = [
        f"{result.status.upper()}  {result.name:<{width}}  {result.detail}".rstrip()
        for result in report.results
    ]
    count = Counter(result.status for result in report.results)
    total = f"{report.url}: {count['pass']} passed, {count['fail']} failed, {count['skip']} skipped"
    return "\n\n".join(["\n".join(rows), *map(explained, report.findings), total])


def explained(finding: Finding) -> str:
    lines = [f"cause [{finding.cause}]: {finding.summary}", *(f"  | {line}" for line in finding.evidence)]
    lines += [f"  fails: {'; '.join(finding.checks)}", f"  fix:   {finding.fix}", f"  see:   {finding.curl}"]
    return _keyless("\n".join(lines))


def as_json(report: Report) -> str:
    fields = ("name", "status", "detail", "passed", "samples", "seconds")
    document = {
        "ok": report.ok,
        "url": report.url,
        "model": report.model,
        "checks": [{name: getattr(result, name) for name in fields} for result in report.results],
        "diagnosis": [asdict(finding) for finding in report.findings],
    }
    return _keyless(json.dumps(document, indent=2))


def as_junit(report: Report) -> str:
    count = Counter(result.status for result in report.results)
    totals = {"tests": len(report.results), "failures": count["fail"], "errors": 0, "skipped": count["skip"]}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {key: str(n) for key, n in totals.items()}, name="sglrig verify")
    for result in report.results:
        case = SubElement(suite, "testcase", name=result.name, classname="verify", time=str(result.seconds))
        if result.status == "fail":
            causes = [explained(finding) for finding in report.findings if result.name in finding.checks]
            SubElement(case, "failure", message=result.detail).text = "\n".join(causes)
        elif result.status == "skip":
            SubElement(case, "skipped", message=result.detail)
        elif result.detail:
            SubElement(case, "system-out").text = result.detail
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _keyless(text: str) -> str:
    """Takes the API key out.

    A request sends the server's earlier words back. A key as short as a word would match by chance.
    """
    key = api_key()
    return text.replace(json.dumps(key)[1:-1], "[key]") if len(key) > 8 else text
