"""Opens the connection to a plan's host, be it a real one or the sandbox."""

from contextlib import AbstractContextManager

from sglrig.host.connection import Connection, connect
from sglrig.plan import Plan
from sglrig.plan.model import SANDBOX
from sglrig.sandbox.machine import Sandbox


def reach(plan: Plan, boot: bool = False) -> AbstractContextManager[Connection]:
    if plan.ssh != SANDBOX:
        return connect(plan)
    sandbox = Sandbox()
    if boot:
        sandbox.up()
    return connect(plan, sandbox.ssh_options())
