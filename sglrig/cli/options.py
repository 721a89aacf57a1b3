"""The arguments and options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sglrig.base.console import warn

if TYPE_CHECKING:
    from sglrig.plan.model import HostRef, Plan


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
HostOrUrl = Annotated[
    str, typer.Argument(metavar="HOST|URL", help="A host, or the URL of any OpenAI-compatible server.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")]
ModelName = Annotated[str | None, typer.Option(help="The model's name, if not the first that is listed.")]
UpgradedHost = Annotated[
    str | None, typer.Option("--host", help="Also carry its own patches, and check its flags and hooks.")
]
WorkTree = Annotated[Path, typer.Argument(metavar="DIR", help="The series' git work tree.")]


def plan_for(host: str, ssh: str | None) -> "Plan":
    from sglrig.plan import make_plan

    return make_plan(host, ssh)


def ref_for(host: str, ssh: str | None) -> "HostRef":
    """Finds a host for a command that operates its release, and so must work if the file does not plan."""
    from sglrig.plan.files import read_ref

    return read_ref(host, ssh)


def plan_and_warn(host: str, ssh: str | None) -> "Plan":
    """Plans a host for a command that would start what the file says."""
    from sglrig.plan.warnings import plan_warnings

    plan = plan_for(host, ssh)
    for warning in plan_warnings(plan):
        warn(warning)
    return plan
