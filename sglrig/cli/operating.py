"""The commands that look at a host, and that manage its clients."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sglrig.cli.help import Commands
from sglrig.cli.options import AsJson, Host, ModelName, Ssh, plan_for, ref_for

app = typer.Typer()
keys_app = typer.Typer(cls=Commands, help="Named API keys, for a team.", no_args_is_help=True)
Since = Annotated[str | None, typer.Option(metavar="TIME", help="Such as 10m, 7d or '2026-12-30 14:00'.")]
Expires = Annotated[str | None, typer.Option(metavar="TIME", help="Such as 30d, 2027-03-01 or never.")]
Service = Annotated[
    str | None, typer.Argument(help="A service, a role or a model, such as decode-0, decode or router.")
]


@app.command()
def status(
    host: Host,
    ssh: Ssh = None,
    as_json: AsJson = False,
    history: Annotated[
        bool, typer.Option("--history", help="List each release, and what it changed.")
    ] = False,
) -> None:
    """Show the release, each service and the last canary. Exits 1 unless all is well."""
    import sglrig.deploy.operate.status as command

    (command.history if history else command.status)(ref_for(host, ssh), as_json)


@app.command()
def requests(
    host: Host,
    request: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="From an answer's header or its body.")
    ] = None,
    ssh: Ssh = None,
    since: Since = None,
    key: Annotated[str | None, typer.Option(metavar="NAME", help="Only that key's.")] = None,
    odd: Annotated[bool, typer.Option("--odd", help="Only empty, cut and other odd answers.")] = False,
    last: Annotated[
        int | None,
        typer.Option("--last", "-n", min=1, max=50_000, help="How many: 100, or all with --since."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the requests that the host has served, or explain one."""
    from sglrig.deploy.operate.requests import show

    show(ref_for(host, ssh), request, since, key, odd, last, as_json)


@app.command()
def stop(host: Host, ssh: Ssh = None) -> None:
    """Finish the answers in flight, and free the cards. The host stays stopped after a reboot."""
    from sglrig.deploy.operate import lifecycle

    lifecycle.stop(ref_for(host, ssh))


@app.command()
def start(host: Host, ssh: Ssh = None) -> None:
    """Start the release that the host has, and run the smoke test."""
    from sglrig.deploy.operate import lifecycle

    lifecycle.start(ref_for(host, ssh))


@app.command()
def restart(host: Host, service: Service = None, ssh: Ssh = None) -> None:
    """Restart all the services, or some. Where a role has two workers, no request is lost."""
    from sglrig.deploy.operate import lifecycle

    lifecycle.restart(ref_for(host, ssh), service)


@app.command()
def prune(
    host: Host,
    ssh: Ssh = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete what nothing needs.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the runtimes, caches and weights on the host, with their sizes and what uses them."""
    from sglrig.deploy.operate.prune import prune

    prune(ref_for(host, ssh), yes, as_json)


@app.command()
def monitoring(host: Host, folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the scrape config, the alert rules and the dashboard, for a Prometheus of your own."""
    from sglrig.plan.units.monitoring import export

    export(plan_for(host, None), folder)


@app.command()
def logs(
    host: Host,
    service: Service = None,
    ssh: Ssh = None,
    lines: Annotated[
        int | None, typer.Option("--lines", "-n", min=0, help="How many: 100, or all with --since.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
    since: Since = None,
    grep: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Only lines that match, in any case.")
    ] = None,
    request: Annotated[str | None, typer.Option(metavar="ID", help="Only that request's lines.")] = None,
) -> None:
    """Show the journal of all the services, or of one."""
    from sglrig.deploy.operate.logs import logs

    logs(ref_for(host, ssh), service, lines, follow, since, grep, request)


@app.command()
def report(
    host: Host, file: Annotated[Path, typer.Argument(help="A .tar.gz or .zip file.")], ssh: Ssh = None
) -> None:
    """Write the plan, the host's facts, its logs and the last results into one archive, without secrets."""
    from sglrig.cli.report.command import write_report

    write_report(ref_for(host, ssh), file)


@app.command()
def client(
    host: Host,
    program: Literal["opencode", "codex", "claude", "openai"],
    url: Annotated[str | None, typer.Option(help="Where the client reaches it, if not by a tunnel.")] = None,
    context: Annotated[
        int | None, typer.Option(min=4096, help="Tokens that it may fill, as `verify` reports them.")
    ] = None,
    model: ModelName = None,
    name: Annotated[str | None, typer.Option(help="The provider's name, if not sglrig-HOST.")] = None,
) -> None:
    """Print a client's configuration for a host. Contacts nothing."""
    from sglrig.host.clients import configure

    configure(plan_for(host, None), program, url, context, model, name)


@keys_app.command("add")
def keys_add(
    host: Host,
    name: str,
    ssh: Ssh = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Requests at once. More get a 429.")] = None,
    expires: Expires = None,
) -> None:
    """Make a key, and print it this once. It works at once."""
    from sglrig.deploy.operate import keys

    keys.add(ref_for(host, ssh), name, limit, expires)


@keys_app.command("list")
def keys_list(host: Host, ssh: Ssh = None, since: Since = None, as_json: AsJson = False) -> None:
    """Show each key's limit, requests, errors, tokens and last use. A period is shown by model."""
    from sglrig.deploy.operate import usage

    usage.show(ref_for(host, ssh), since, as_json)


@keys_app.command("rotate")
def keys_rotate(
    host: Host,
    name: str,
    ssh: Ssh = None,
    overlap: Annotated[str, typer.Option(metavar="SPAN", help="For which the old key still works.")] = "24h",
) -> None:
    """Replace a key, and print the new one this once."""
    from sglrig.deploy.operate import keys

    keys.rotate(ref_for(host, ssh), name, overlap)


@keys_app.command("set")
def keys_set(
    host: Host,
    name: str,
    ssh: Ssh = None,
    limit: Annotated[str | None, typer.Option(metavar="N", help="Requests at once, or none.")] = None,
    expires: Expires = None,
) -> None:
    """Change a key's limit, or when it expires."""
    from sglrig.deploy.operate import keys

    keys.change(ref_for(host, ssh), name, limit, expires)


@keys_app.command("revoke")
def keys_revoke(host: Host, name: str, ssh: Ssh = None) -> None:
    """Refuse a key from now on."""
    from sglrig.deploy.operate import keys

    keys.revoke(ref_for(host, ssh), name)
