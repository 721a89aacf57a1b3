import os

import pytest

from sglrig_sandbox.machine import obstacle
from tests.support.lab import new_network

ROUTINE = '" 200|Sending signal|: (Starting|Finished) sglrig-canary|canary.service: (Deactivated|Consumed)'


@pytest.fixture(scope="session", autouse=True)
def _can_run(request):
    if reason := obstacle():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    request.getfixturevalue("runtime")  # fills the package cache that the sandboxes share


@pytest.fixture(scope="module")
def network(request):
    with new_network(request.path.stem.removeprefix("test_")) as namespaces:
        yield namespaces


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failed drill shows what each unit said, so that a noisy one cannot bury the cause."""
    report = yield
    host = getattr(item, "funcargs", {}).get("host")
    if report.failed and host and host.sandbox.running:
        for name in ("canary", *(service.name for service in host.plan.services)):
            lines = f"journalctl -n 5000 --no-hostname -u sglrig-{name} | grep -Ev '{ROUTINE}' | tail -n 40"
            report.sections.append((name, host.sh(f"{lines} | cut -c-250")))
    return report
