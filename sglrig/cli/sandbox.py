"""The commands of the sandbox host."""

from typing import Annotated

import typer

from sglrig.cli.help import Commands

sandbox_app = typer.Typer(
    cls=Commands, help="The throw-away systemd host on this machine.", no_args_is_help=True
)


@sandbox_app.command("up")
def sandbox_up() -> None:
    """Boot it, unless it is running. A deploy to it does this too."""
    from sglrig.host.remote.sandbox import default_sandbox

    default_sandbox().up()


@sandbox_app.command(
    "ssh", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
def sandbox_ssh(command: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Open a shell on it, or run a command."""
    import os

    from sglrig.host.remote.sandbox import default_sandbox
    from sglrig.plan.model import SANDBOX

    os.execvp("ssh", ["ssh", *default_sandbox().ssh_options(), "--", SANDBOX, *(command or [])])


@sandbox_app.command("down")
def sandbox_down() -> None:
    """Stop it, and delete all that was put on it."""
    from sglrig.host.remote.sandbox import default_sandbox

    default_sandbox().down()
