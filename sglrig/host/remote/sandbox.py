"""The one place where the product imports a simulation: the throw-away host."""

from sglrig_sandbox.machine import Sandbox, sandbox_at


def default_sandbox() -> Sandbox:
    return Sandbox()


def ssh_options(ssh: str, boot: bool) -> list[str]:
    """Returns the options that lead ssh to a sandbox, and none for any other target."""
    machine = sandbox_at(ssh)
    if machine and boot:
        machine.up()
    return machine.ssh_options() if machine else []
