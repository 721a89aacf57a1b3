import pytest

from sglrig.verify.checks import CHECKS
from sglrig.verify.endpoint import Address, Endpoint, Expected
from sglrig.verify.suite import Limits, verify


@pytest.fixture(autouse=True)
def _no_key(monkeypatch):
    monkeypatch.delenv("SGLRIG_API_KEY", raising=False)


@pytest.fixture
def check():
    """Verifies a server: all the checks, or the named ones and those that they come after."""

    def run(server, *names, limits=None, **expected):
        wanted = {*names, "answer", *(one.after for one in CHECKS if one.name in names)}
        checks = [one for one in CHECKS if one.name in wanted or not names]
        return verify(Endpoint(Address(server.url), Expected(**expected)), limits or Limits(), checks)

    return run
