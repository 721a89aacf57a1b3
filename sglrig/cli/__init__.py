"""The command line. Each command imports what it needs, so that `plan` starts quickly."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from sglrig.base.console import note, say
from sglrig.base.errors import SglrigError
from sglrig.base.processes import interrupt_on_signals
from sglrig.cli import checking, deploying, measuring, operating, patching, sandbox
from sglrig.cli.help import Commands

app = typer.Typer(
    cls=Commands,
    help="Patches and deploys SGLang. Exit 0: done. 1: something failed. 2: refused, with nothing touched.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"max_content_width": 120},
    rich_markup_mode=None,  # rich's help shows each switch as taking <bool>
    pretty_exceptions_enable=False,
)
for group in (deploying, operating, checking, measuring, patching):
    app.add_typer(group.app)
app.add_typer(operating.keys_app, name="keys")
app.add_typer(patching.patch_app, name="patch")
app.add_typer(sandbox.sandbox_app, name="sandbox")


def _print_version(asked: bool) -> None:
    if asked:
        from sglrig.base.version import version

        say(f"sglrig {version()}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Takes the options that stand before a command."""


def main() -> None:
    interrupt_on_signals()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    run(sys.argv[1:])


def run(words: list[str]) -> None:
    """Runs a command line, and exits with its status."""
    try:
        app(words, prog_name="sglrig")
    except SglrigError as error:
        note(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        note(f"error: {error}")
        sys.exit(1)
