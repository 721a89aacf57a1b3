"""The commands that plan a host, and that change what it runs."""

from typing import Annotated

import typer

from sglrig.base.console import say
from sglrig.base.errors import Refused
from sglrig.cli.options import AsJson, Host, Ssh, plan_and_warn, ref_for

app = typer.Typer()
Check = Annotated[bool, typer.Option("--check", help="Print the steps, and change nothing.")]


@app.command()
def plan(
    host: Host,
    ssh: Ssh = None,
    as_json: AsJson = False,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Ask SGLang's own code what it will decide, and what will fit.")
    ] = False,
    units: Annotated[bool, typer.Option("--units", help="Print the systemd units.")] = False,
) -> None:
    """Show what would run. Without --resolve, contacts nothing."""
    import json

    from sglrig.plan.show import as_document, describe

    if units and (resolve or as_json):
        raise Refused("--units prints the units alone", "leave out --resolve and --json")
    planned = plan_and_warn(host, ssh)
    if units:
        from sglrig.plan.units.rendering import units_as_text

        say(units_as_text(planned))
    elif resolve:
        from sglrig.host.rehearsal.local import show_rehearsed

        show_rehearsed(planned, as_json)
    else:
        say(json.dumps(as_document(planned), indent=2) if as_json else describe(planned))


@app.command("resolve")
def resolve_plan(host: Host, ssh: Ssh = None, as_json: AsJson = False) -> None:
    """Show what SGLang will decide on the host's cards, and what will fit. The same as `plan --resolve`."""
    plan(host, ssh, as_json, resolve=True)


@app.command()
def profiles(
    name: Annotated[str | None, typer.Argument(metavar="[PROFILE]", help="Print a host file for it.")] = None,
    card: Annotated[str | None, typer.Option(help="Your card, such as rtx-a6000.")] = None,
    gpus: Annotated[int | None, typer.Option(metavar="N", help="How many of them you have.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the profiles that fit your cards, or print a host file to start from. Contacts nothing."""
    from sglrig.plan.catalog import show

    show(name, card, gpus, as_json)


@app.command("import")
def import_host(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="An SSH target, or units and the scripts that they call."),
    ],
    ssh: Annotated[
        str | None, typer.Option(metavar="TARGET", help="The host that the files are from.")
    ] = None,
    card: Annotated[str | None, typer.Option(help="Its card: a name, or {name, memory_gb, sm}.")] = None,
) -> None:
    """Print a host file for the SGLang that you run today. Changes nothing, and executes no file."""
    from sglrig.host.importing import command

    command.run(sources, ssh, card)


@app.command()
def run(
    host: Host, once: Annotated[bool, typer.Option("--once", help="Stop after the checks.")] = False
) -> None:
    """Run the services on this machine, in the foreground, until Ctrl-C."""
    import sglrig.deploy.run

    sglrig.deploy.run.run(plan_and_warn(host, None), once)


@app.command()
def demo() -> None:
    """Run patched SGLang and the router on this CPU, check them, and stop."""
    run("demo", once=True)


@app.command()
def preflight(host: Host, ssh: Ssh = None) -> None:
    """Check that the host can take a deploy. Changes nothing."""
    from sglrig.deploy import commands

    commands.preflight(plan_and_warn(host, ssh))


@app.command()
def deploy(
    host: Host,
    ssh: Ssh = None,
    check: Check = False,
    no_resolve: Annotated[
        bool, typer.Option("--no-resolve", help="Neither rehearse the workers nor compile ahead.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Replace the API key without asking.")] = False,
) -> None:
    """Check the host, build the release, start it and verify it. Rolls back if that fails."""
    from sglrig.deploy import commands

    if check:
        commands.check(plan_and_warn(host, ssh), resolve=not no_resolve)
    else:
        commands.deploy(plan_and_warn(host, ssh), resolve=not no_resolve, yes=yes)


@app.command()
def rollback(host: Host, ssh: Ssh = None, check: Check = False) -> None:
    """Return to the release before this one, and verify it. The host needs no network."""
    from sglrig.deploy import commands

    commands.rollback(ref_for(host, ssh), check)


@app.command()
def tune(host: Host, ssh: Ssh = None) -> None:
    """Check and time the kernels on the host's card. The workers stop for up to 5 minutes."""
    from sglrig.deploy import commands

    commands.tune(ref_for(host, ssh))


@app.command()
def remove(
    host: Host, ssh: Ssh = None, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False
) -> None:
    """Take sglrig off the host, and give back the units that it replaced. Weights stay."""
    from sglrig.deploy import commands

    commands.remove(ref_for(host, ssh), yes)
