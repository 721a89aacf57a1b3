import pytest

from sglrig.deploy.kernel_tests import run_kernel_tests
from sglrig.host.remote.connections import Connections
from sglrig.host.state import deployed_plan
from sglrig.verify.checks import CHECKS
from sglrig.verify.contact import CONNECTION
from sglrig.verify.report import explained
from sglrig.verify.suite import verify


def test_the_kernels_pass_their_tests_on_the_card(target, request):
    if not target.plan:
        pytest.skip("a URL gives no way to its cards")
    if not target.plan.card.sm and not request.config.getoption("rehearse"):
        pytest.skip("the host has no card")
    with Connections(target.plan, lock=True) as connections:
        outcomes = run_kernel_tests(connections, deployed_plan(connections))
    assert {name: one.journal for name, one in outcomes.items() if not one.succeeded} == {}


@pytest.fixture(scope="module")
def report(target):
    return verify(target)


@pytest.mark.parametrize("name", [CONNECTION, *(check.name for check in CHECKS)])
def test_the_server(report, name):
    (result,) = (result for result in report.results if result.name == name)
    if result.status == "skip":
        pytest.skip(result.detail)
    causes = [explained(finding) for finding in report.findings if name in finding.checks]
    assert result.status == "pass", "\n".join([result.detail, *causes])
