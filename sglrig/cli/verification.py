"""`sglrig verify`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from json import loads
from pathlib import Path
from typing import Any

from sglrig.base.console import say, step
from sglrig.base.errors import Refused
from sglrig.host.capacity import save_capacity
from sglrig.host.clients import save_settings
from sglrig.host.endpoints import open_endpoints
from sglrig.host.records import Records
from sglrig.verify.endpoint import Address, Endpoint, base_url
from sglrig.verify.report import as_json, as_junit, as_table
from sglrig.verify.suite import Limits, Report, verify


def run(
    name: str,
    ssh: str | None,
    overrides: Mapping[str, Any],
    workers: Sequence[str],
    limits: Limits,
    json: bool,
    junit: Path | None,
) -> bool:
    """Verifies a host or a URL, and returns whether it passed.

    `overrides` are fields of `Expected`; None keeps the profile's value or the default.
    """
    addresses = [Address(base_url(url)) for url in workers]
    check_junit(junit)
    given, reports = {key: to for key, to in overrides.items() if to is not None}, []
    with open_endpoints(name, ssh, overrides.get("model")) as endpoints:
        for endpoint in endpoints:
            expected = replace(endpoint.expected, **given)
            reports.append(
                _verified(replace(endpoint, expected=expected, workers=addresses or endpoint.workers), limits)
            )
    say(as_json(*reports) if json else "\n\n".join(map(as_table, reports)))
    if junit:
        junit.write_text(as_junit(*reports), "utf-8")
    return all(report.ok for report in reports)


def check_junit(junit: Path | None) -> None:
    if junit and (junit.is_dir() or not junit.parent.is_dir()):
        raise Refused(f"cannot write {junit}", "--junit takes a file, in a folder that exists")


def _verified(endpoint: Endpoint, limits: Limits) -> Report:
    with step(f"Verify {endpoint.address.url}{endpoint.which_model}") as progress:
        report = verify(endpoint, limits, progress=lambda detail: setattr(progress, "detail", detail))
    if (plan := endpoint.plan) and (model := endpoint.model):
        Records.of_model(plan, model).save(
            "verify", loads(as_json(report)) | {"time": datetime.now(UTC).isoformat()}
        )
        if save_capacity(plan, model, report.settings):
            save_settings(plan)
    return report


def tiers(typed: str | None) -> list[str] | None:
    if typed is None:
        return None
    names = list(dict.fromkeys(typed.lower().replace(",", " ").split()))
    if len(names) < 2 or not all(name.isalpha() for name in names):
        raise Refused(f"--efforts is {typed!r}", "name two tiers or more, as in --efforts low,high,max")
    return names
