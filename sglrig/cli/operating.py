"""The commands that look at a host, and that manage its clients."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sglrig.cli.options import (
    AsJson,
    Host,
    Ssh,
    plan_for,
)

app = typer.Typer()
keys_app = typer.Typer(help="Named API keys, for a team.", no_args_is_help=True)


@app.command()
def status(host: Host, ssh: Ssh = None, as_json: AsJson = False) -> None:
    """Show the release, each service and the last canary. Exits 1 unless all is well."""
    from sglrig.deploy.status import status

    status(plan_for(host, ssh), as_json)


@app.command()
def monitoring(host: Host, folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the scrape config, the alert rules and the dashboard, for a Prometheus of your own."""
    from sglrig.monitoring import export

    export(plan_for(host, None), folder)


@app.command()
def logs(
    host: Host,
    service: Annotated[str | None, typer.Argument(help="Such as decode-0, decode, router or canary.")] = None,
    ssh: Ssh = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many to show.")] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
) -> None:
    """Show the journal of all the services, or of one."""
    from sglrig.deploy.logs import logs

    logs(plan_for(host, ssh), service, lines, follow)


@app.command()
def report(
    host: Host, file: Annotated[Path, typer.Argument(help="A .tar.gz or .zip file.")], ssh: Ssh = None
) -> None:
    """Write the plan, the host's facts, its logs and the last results into one archive, without secrets."""
    from sglrig.report.command import write_report

    write_report(plan_for(host, ssh), file)


@app.command()
def client(
    host: Host,
    program: Literal["opencode", "codex", "claude", "openai"],
    url: Annotated[str | None, typer.Option(help="Where the client reaches it, if not by a tunnel.")] = None,
    context: Annotated[
        int | None, typer.Option(min=4096, help="Tokens that it may fill, as `verify` reports them.")
    ] = None,
) -> None:
    """Print a client's configuration for a host. Contacts nothing."""
    from sglrig.clients import configure

    configure(plan_for(host, None), program, url, context)


@keys_app.command("add")
def keys_add(
    host: Host,
    name: str,
    ssh: Ssh = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Requests at once. More get a 429.")] = None,
) -> None:
    """Make a key, and print it this once. It works at once."""
    from sglrig.deploy import keys

    keys.add(plan_for(host, ssh), name, limit)


@keys_app.command("list")
def keys_list(host: Host, ssh: Ssh = None, as_json: AsJson = False) -> None:
    """Show each key's name, limit, requests and tokens."""
    from sglrig.deploy import keys

    keys.show(plan_for(host, ssh), as_json)


@keys_app.command("revoke")
def keys_revoke(host: Host, name: str, ssh: Ssh = None) -> None:
    """Refuse a key from now on."""
    from sglrig.deploy import keys

    keys.revoke(plan_for(host, ssh), name)
