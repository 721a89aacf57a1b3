"""The commands that patch SGLang, and that carry the patches to another one."""

from pathlib import Path
from typing import Annotated

import typer

from sglrig.cli.help import Commands
from sglrig.cli.options import Folder, SeriesName, UpgradedHost, WorkTree

app = typer.Typer()
patch_app = typer.Typer(
    cls=Commands, help="Patch an SGLang of your own, or carry the patches to a release.", no_args_is_help=True
)


@app.command()
def upgrade(
    version: Annotated[str, typer.Argument(help="A release on PyPI, or a commit for a host that is on one.")],
    host: UpgradedHost = None,
) -> None:
    """Carry the patches to another SGLang, test them there, and say what it does to a host."""
    from sglrig.series import command

    command.upgrade(version, host)


@patch_app.command("apply")
def patch_apply(folder: Folder, series: SeriesName = None) -> None:
    """Apply the release's series, all or nothing."""
    from sglrig.series import trees

    trees.apply(folder, series)


@patch_app.command("check")
def patch_check(folder: Folder, series: SeriesName = None) -> None:
    """Say what state the tree is in. Exits 0 only when it is fully patched."""
    from sglrig.series import trees

    raise typer.Exit(0 if trees.check(folder, series) else 1)


@patch_app.command("revert")
def patch_revert(folder: Folder) -> None:
    """Restore every byte. The tree's own record says how, so it needs no series."""
    from sglrig.series import trees

    trees.revert(folder)


@patch_app.command("rebase")
def patch_rebase(
    to: Annotated[str, typer.Option(metavar="VERSION", help="An SGLang release on PyPI.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write DIR/VERSION/.")] = None,
    origin: Annotated[
        str | None, typer.Option("--from", metavar="VERSION", help="The series to carry, if not the nearest.")
    ] = None,
    host: UpgradedHost = None,
) -> None:
    """Do what `upgrade` does, from a series that you choose or into a folder of your own."""
    from sglrig.series import command

    command.upgrade(to, host, origin, out)


@patch_app.command("capture")
def patch_capture(
    folder: Folder,
    out: Annotated[Path, typer.Argument(help="A new folder, for a host file's `patches`.")],
    release: Annotated[
        str | None, typer.Option(metavar="VERSION", help="What to compare with, if the tree does not say.")
    ] = None,
) -> None:
    """Write a tree's hand edits as patches, and say which of them the series covers."""
    from sglrig.series.capture import capture

    capture(folder, out, release)


@patch_app.command("edit")
def patch_edit(version: str, folder: WorkTree) -> None:
    """Open a series as git commits, in a new folder."""
    from sglrig.series.editing import edit

    edit(version, folder)


@patch_app.command("save")
def patch_save(folder: WorkTree) -> None:
    """Write back the commits that `edit` or `upgrade` left. A series must pass its cases first."""
    from sglrig.series import editing, own_patches

    (own_patches if (folder / own_patches.SETTINGS).exists() else editing).save(folder)
