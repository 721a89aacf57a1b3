"""`pytest tests/gpu --host=H`: what `sglrig gpu-test` does, with each check as a test."""

import pytest

from sglrig.base.errors import SglrigError
from sglrig.host.endpoints import open_endpoint


def pytest_addoption(parser):
    parser.addoption("--host", required=True, help="a host's name, a host file or a URL")
    parser.addoption("--ssh", help="overrides the host file's ssh")
    parser.addoption("--rehearse", action="store_true", help="run kernel tests on a host without a card")


@pytest.fixture(scope="session")
def target(request):
    try:
        with open_endpoint(request.config.getoption("host"), request.config.getoption("ssh")) as opened:
            yield opened
    except SglrigError as error:
        pytest.exit(str(error), error.exit_code)
