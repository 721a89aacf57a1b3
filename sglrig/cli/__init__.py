"""The command line. Each command imports what it needs, so that `plan` starts quickly."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from sglrig.cli import checking, deploying, measuring, operating, patching
from sglrig.cli.checking import prompt, verify
from sglrig.cli.deploying import deploy, import_host, plan, preflight, remove, rollback, run, tune
from sglrig.cli.measuring import bench, compare, evaluate, optimize
from sglrig.cli.operating import (
    client,
    keys_add,
    keys_app,
    keys_list,
    keys_revoke,
    logs,
    monitoring,
    report,
    status,
)
from sglrig.cli.options import (
    AsJson,
    Folder,
    Host,
    HostOrUrl,
    ModelName,
    SeriesName,
    Ssh,
    UpgradedHost,
    WorkTree,
)
from sglrig.cli.patching import (
    patch_app,
    patch_apply,
    patch_capture,
    patch_check,
    patch_edit,
    patch_rebase,
    patch_revert,
    patch_save,
    upgrade,
)
from sglrig.cli.sandbox import sandbox_app, sandbox_down, sandbox_ssh, sandbox_up
from sglrig.console import note, say
from sglrig.errors import SglrigError
from sglrig.processes import interrupt_on_signals

__all__ = [
    "AsJson",
    "Folder",
    "Host",
    "HostOrUrl",
    "ModelName",
    "SeriesName",
    "Ssh",
    "UpgradedHost",
    "WorkTree",
    "app",
    "bench",
    "client",
    "compare",
    "deploy",
    "evaluate",
    "import_host",
    "keys_add",
    "keys_app",
    "keys_list",
    "keys_revoke",
    "logs",
    "main",
    "monitoring",
    "optimize",
    "patch_app",
    "patch_apply",
    "patch_capture",
    "patch_check",
    "patch_edit",
    "patch_rebase",
    "patch_revert",
    "patch_save",
    "plan",
    "preflight",
    "prompt",
    "remove",
    "report",
    "rollback",
    "run",
    "sandbox_app",
    "sandbox_down",
    "sandbox_ssh",
    "sandbox_up",
    "status",
    "tune",
    "upgrade",
    "verify",
]

app = typer.Typer(
    help="Patches and deploys SGLang. Exit 0: done. 1: something failed. 2: refused, with nothing touched.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"max_content_width": 120},
    rich_markup_mode=None,  # rich's help shows each switch as taking <bool>
    pretty_exceptions_enable=False,
)
for group in (deploying, operating, checking, measuring, patching):
    app.add_typer(group.app)
app.add_typer(keys_app, name="keys")
app.add_typer(patch_app, name="patch")
app.add_typer(sandbox_app, name="sandbox")


def _print_version(asked: bool) -> None:
    if asked:
        from sglrig.version import version

        say(f"sglrig {version()}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version."),
    ] = False,
) -> None:
    """Takes the options that stand before a command."""


def main() -> None:
    interrupt_on_signals()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        app()
    except SglrigError as error:
        note(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        note(f"error: {error}")
        sys.exit(1)
