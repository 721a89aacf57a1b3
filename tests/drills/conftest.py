import os

import pytest

from benchmarks.lab import new_network
from sglrig.sandbox.machine import obstacle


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
    """A failed drill shows what its host said."""
    report = yield
    host = getattr(item, "funcargs", {}).get("host")
    if report.failed and host and host.sandbox.running:
        journal = host.sh(
            "journalctl -n 2000 --no-hostname -u 'sglrig-*' | grep -v ' 200 OK' | tail -n 60 | cut -c-250"
        )
        report.sections.append(("journal", journal))
    return report
