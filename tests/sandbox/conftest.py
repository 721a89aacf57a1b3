import os

import pytest

from sglrig_sandbox.machine import Sandbox, obstacle
from tests.support.sandbox import HAND_MADE, HAND_MADE_TEXT, listener, sh


@pytest.fixture(scope="session")
def sandbox(request):
    """A new host, apart from the one that `make deploy host=sandbox` uses."""
    if reason := obstacle():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    request.getfixturevalue("runtime")  # fills the package cache that the sandbox shares
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("SGLRIG_SANDBOX", "test")
        machine = Sandbox()
        machine.down()
        try:
            machine.up()
            yield machine
        finally:
            machine.down()


@pytest.fixture(scope="module")
def hand_made(sandbox):
    """The owner's own unit, enabled and listening on the router's port."""
    sh(f"cat > /etc/systemd/system/{HAND_MADE} && systemctl enable --now {HAND_MADE}", HAND_MADE_TEXT)
    listener()
    yield HAND_MADE
    sh(f"systemctl disable --now {HAND_MADE} && rm /etc/systemd/system/{HAND_MADE}")
