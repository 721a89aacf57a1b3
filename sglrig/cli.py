"""The command line. Each command imports what it needs, so that `plan` starts quickly."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sglrig.console import note, say
from sglrig.errors import SglrigError
from sglrig.processes import interrupt_on_signals

if TYPE_CHECKING:
    from sglrig.plan import Plan

app = typer.Typer(
    help="Patches and deploys SGLang. Exit 0: done. 1: something failed. 2: refused, with nothing touched.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
patch_app = typer.Typer(
    help="Patch an SGLang of your own, or carry the patches to a release.", no_args_is_help=True
)
sandbox_app = typer.Typer(help="The throw-away systemd host on this machine.", no_args_is_help=True)
app.add_typer(patch_app, name="patch")
app.add_typer(sandbox_app, name="sandbox")

Host = Annotated[str, typer.Argument(help="A shipped host's name, or the path of a host file.")]
Ssh = Annotated[str | None, typer.Option(metavar="TARGET", help="Overrides the host file's ssh.")]
Folder = Annotated[
    Path, typer.Argument(metavar="DIR", help="A venv, site-packages, unpacked wheel or checkout.")
]
SeriesName = Annotated[
    str | None,
    typer.Option(
        metavar="VERSION", help="For a tree between releases. Or a folder that `rebase --out` wrote."
    ),
]
WorkTree = Annotated[Path, typer.Argument(metavar="DIR", help="The series' git work tree.")]


def _plan(host: str, ssh: str | None) -> "Plan":
    from sglrig.plan import make_plan

    return make_plan(host, ssh)


@app.command()
def plan(
    host: Host, ssh: Ssh = None, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show what would run. Contacts nothing."""
    import json

    from sglrig.plan.show import describe

    planned = _plan(host, ssh)
    say(json.dumps(planned.model_dump(), indent=2) if as_json else describe(planned))


@app.command()
def run(
    host: Host, once: Annotated[bool, typer.Option("--once", help="Stop after the checks.")] = False
) -> None:
    """Run the services on this machine, in the foreground, until Ctrl-C."""
    import sglrig.run

    sglrig.run.run(_plan(host, None), once)


@app.command()
def preflight(host: Host, ssh: Ssh = None) -> None:
    """Check that the host can take a deploy. Changes nothing."""
    from sglrig.deploy import commands

    commands.preflight(_plan(host, ssh))


@app.command()
def deploy(host: Host, ssh: Ssh = None) -> None:
    """Check the host, build the release, switch to it and verify it. Goes back if that fails."""
    from sglrig.deploy import commands

    commands.deploy(_plan(host, ssh))


@app.command()
def status(host: Host, ssh: Ssh = None) -> None:
    """Show the release and each service. Exits 1 unless all are ready."""
    from sglrig.deploy import inspect

    inspect.status(_plan(host, ssh))


@app.command()
def logs(
    host: Host,
    service: Annotated[str | None, typer.Argument(help="Such as decode-0, decode or router.")] = None,
    ssh: Ssh = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many to show.")] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
) -> None:
    """Show the journal of all the services, or of one."""
    from sglrig.deploy import inspect

    inspect.logs(_plan(host, ssh), service, lines, follow)


@app.command()
def tune(host: Host, ssh: Ssh = None) -> None:
    """Check and time the kernels on the host's card. The services stop for up to 5 minutes."""
    from sglrig.deploy import commands

    commands.tune(_plan(host, ssh))


@app.command()
def remove(host: Host, ssh: Ssh = None) -> None:
    """Take sglrig off the host, and give back the units that it replaced. Weights stay."""
    from sglrig.deploy import commands

    commands.remove(_plan(host, ssh))


@patch_app.command("apply")
def patch_apply(folder: Folder, series: SeriesName = None) -> None:
    """Apply the release's series, all or nothing."""
    from sglrig.patching import commands

    commands.apply(folder, series)


@patch_app.command("check")
def patch_check(folder: Folder, series: SeriesName = None) -> None:
    """Say what state the tree is in. Exits 0 only when it is fully patched."""
    from sglrig.patching import commands

    raise typer.Exit(0 if commands.check(folder, series) else 1)


@patch_app.command("revert")
def patch_revert(folder: Folder, series: SeriesName = None) -> None:
    """Restore every byte. The tree's own record says how, so it needs no series."""
    from sglrig.patching import commands

    commands.revert(folder)


@patch_app.command("rebase")
def patch_rebase(
    to: Annotated[str, typer.Option(metavar="VERSION", help="An SGLang release on PyPI.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write DIR/VERSION/.")] = None,
    origin: Annotated[
        str | None, typer.Option("--from", metavar="VERSION", help="The series to carry, if not the nearest.")
    ] = None,
) -> None:
    """Carry a series to another release, run its cases there, and write it with its locks."""
    from sglrig.upgrade.rebase import rebase

    rebase(to, origin, out)


@patch_app.command("edit")
def patch_edit(version: str, folder: WorkTree) -> None:
    """Open a series as git commits, in a new folder."""
    from sglrig.upgrade.editing import edit

    edit(version, folder)


@patch_app.command("save")
def patch_save(folder: WorkTree) -> None:
    """Run the cases on the commits of `edit` or `rebase`, and write them as the series."""
    from sglrig.upgrade.editing import save

    save(folder)


@sandbox_app.command("up")
def sandbox_up() -> None:
    """Boot it, unless it is running. A deploy to it does this too."""
    from sglrig.sandbox.machine import Sandbox

    Sandbox().up()


@sandbox_app.command(
    "ssh", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
def sandbox_ssh(command: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Open a shell on it, or run a command."""
    import os

    from sglrig.plan.model import SANDBOX
    from sglrig.sandbox.machine import Sandbox

    os.execvp("ssh", ["ssh", *Sandbox().ssh_options(), "--", SANDBOX, *(command or [])])


@sandbox_app.command("down")
def sandbox_down() -> None:
    """Stop it, and delete all that was put on it."""
    from sglrig.sandbox.machine import Sandbox

    Sandbox().down()


def main() -> None:
    interrupt_on_signals()
    try:
        app()
    except SglrigError as error:
        note(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        note(f"error: {error}")
        sys.exit(1)
