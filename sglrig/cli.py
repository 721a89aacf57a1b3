"""The command line. Each command imports what it needs, so that `plan` starts quickly."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sglrig import simulated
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
keys_app = typer.Typer(help="Named API keys, for a team.", no_args_is_help=True)
app.add_typer(keys_app, name="keys")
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
HostOrUrl = Annotated[
    str, typer.Argument(metavar="HOST|URL", help="A host, or the URL of any OpenAI-compatible server.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelName = Annotated[str | None, typer.Option(help="The model's name, if not the first that is listed.")]
UpgradedHost = Annotated[
    str | None, typer.Option("--host", help="Also carry its own patches, and check its flags and hooks.")
]
WorkTree = Annotated[Path, typer.Argument(metavar="DIR", help="The series' git work tree.")]


def _plan(host: str, ssh: str | None) -> "Plan":
    from sglrig.plan import make_plan

    return make_plan(host, ssh)


@app.command()
def plan(
    host: Host,
    ssh: Ssh = None,
    as_json: AsJson = False,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Ask SGLang's own code what it will decide, and what will fit.")
    ] = False,
) -> None:
    """Show what would run. Without --resolve, contacts nothing."""
    import json

    from sglrig.plan.show import describe

    planned = _plan(host, ssh)
    if resolve:
        from sglrig.resolve.local import show_resolved

        show_resolved(planned, as_json)
    else:
        say(json.dumps(planned.model_dump(), indent=2) if as_json else describe(planned))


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
    from sglrig.importing import command

    command.run(sources, ssh, card)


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
def deploy(
    host: Host,
    ssh: Ssh = None,
    check: Annotated[bool, typer.Option("--check", help="Print the steps, and change nothing.")] = False,
    no_resolve: Annotated[
        bool, typer.Option("--no-resolve", help="Neither rehearse the workers nor compile ahead.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Replace the API key without asking.")] = False,
) -> None:
    """Check the host, build the release, start it and verify it. Rolls back if that fails."""
    from sglrig.deploy import commands

    if check:
        commands.check(_plan(host, ssh), resolve=not no_resolve)
    else:
        commands.deploy(_plan(host, ssh), resolve=not no_resolve, yes=yes)


@app.command()
def rollback(host: Host, ssh: Ssh = None) -> None:
    """Return to the release before this one, and verify it. The host needs no network."""
    from sglrig.deploy import commands

    commands.rollback(_plan(host, ssh))


@app.command()
def status(host: Host, ssh: Ssh = None, as_json: AsJson = False) -> None:
    """Show the release, each service and the last canary. Exits 1 unless all is well."""
    from sglrig.deploy.status import status

    status(_plan(host, ssh), as_json)


@app.command()
def monitoring(host: Host, folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the scrape config, the alert rules and the dashboard, for a Prometheus of your own."""
    from sglrig.monitoring import export

    export(_plan(host, None), folder)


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

    logs(_plan(host, ssh), service, lines, follow)


@app.command()
def report(
    host: Host, file: Annotated[Path, typer.Argument(help="A .tar.gz or .zip file.")], ssh: Ssh = None
) -> None:
    """Write the plan, the host's facts, its logs and the last results into one archive, without secrets."""
    from sglrig.report.command import write_report

    write_report(_plan(host, ssh), file)


@app.command()
def tune(host: Host, ssh: Ssh = None) -> None:
    """Check and time the kernels on the host's card. The workers stop for up to 5 minutes."""
    from sglrig.deploy import commands

    commands.tune(_plan(host, ssh))


@app.command()
def remove(host: Host, ssh: Ssh = None) -> None:
    """Take sglrig off the host, and give back the units that it replaced. Weights stay."""
    from sglrig.deploy import commands

    commands.remove(_plan(host, ssh))


@app.command()
def verify(
    target: HostOrUrl,
    ssh: Ssh = None,
    as_json: AsJson = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    model: ModelName = None,
    thinking: Annotated[bool | None, typer.Option(help="Whether the model should think.")] = None,
    tools: Annotated[bool | None, typer.Option(help="Whether it should call tools.")] = None,
    efforts: Annotated[str | None, typer.Option(metavar="A,B", help="Tiers whose prompts differ.")] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, max=64, help="Requests at once: 4.")] = None,
    prompt_tokens: Annotated[
        int | None, typer.Option(min=100, max=1_000_000, help="An agent's prompt: 24,000.")
    ] = None,
    output_tokens: Annotated[int | None, typer.Option(min=1, help="Its output budget: 32,000.")] = None,
    worker: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A worker behind the router. Repeat it for each.")
    ] = None,
    samples: Annotated[int, typer.Option(min=1, max=100, help="For each rate, streamed and not.")] = 3,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds for the whole run.")] = 600,
    request_timeout: Annotated[int, typer.Option(min=1, help="Seconds for one request.")] = 120,
) -> None:
    """Check that a server reasons and calls tools, and say why if not. SGLRIG_API_KEY holds its key."""
    from sglrig import verification
    from sglrig.verify.suite import Limits

    expected = {
        "model": model,
        "thinks": thinking,
        "calls_tools": tools,
        "efforts": verification.tiers(efforts),
        "concurrency": concurrency,
        "prompt_tokens": prompt_tokens,
        "output_tokens": output_tokens,
    }
    limits = Limits(timeout, request_timeout, samples)
    raise typer.Exit(
        0 if verification.run(target, ssh, expected, worker or [], limits, as_json, junit) else 1
    )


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

    configure(_plan(host, None), program, url, context)


@app.command()
def prompt(
    host: HostOrUrl,
    file: Annotated[Path, typer.Argument(help="The JSON body of a request.")],
    later: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A later one.")] = None,
    ssh: Ssh = None,
    api: Annotated[
        Literal["chat", "responses", "messages"] | None, typer.Option(help="If its fields do not tell.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the prompt that a request becomes, or where the prompts of two requests first differ."""
    import sglrig.prompt

    sglrig.prompt.run(host, ssh, [file, later] if later else [file], api, as_json)


@app.command()
def bench(
    target: HostOrUrl,
    ssh: Ssh = None,
    model: ModelName = None,
    concurrency: Annotated[str, typer.Option(metavar="N,N", help="Requests at once.")] = "1,4,16",
    prompt_tokens: Annotated[str, typer.Option(metavar="N,N", help="Prompt lengths.")] = "256,8192,32768",
    output_tokens: Annotated[int, typer.Option(min=2, max=32_768, help="For each request.")] = 256,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the runs are kept.")] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier run, if not this target's last.")
    ] = None,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds for each point.")] = 900,
) -> None:
    """Measure latency and throughput with SGLang's bench_serving, and compare with an earlier run."""
    from sglrig.bench import commands

    grid = commands.grid(concurrency, prompt_tokens, output_tokens, timeout)
    commands.bench(target, ssh, model, grid, out, against)


@app.command()
def compare(
    earlier: Path,
    later: Path,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw both: .svg, .png or .pdf.")] = None,
) -> None:
    """Compare two runs that `bench` saved."""
    from sglrig.bench import commands

    commands.compare(earlier, later, plot)


@keys_app.command("add")
def keys_add(
    host: Host,
    name: str,
    ssh: Ssh = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Requests at once. More get a 429.")] = None,
) -> None:
    """Make a key, and print it this once. It works at once."""
    from sglrig.deploy import keys

    keys.add(_plan(host, ssh), name, limit)


@keys_app.command("list")
def keys_list(host: Host, ssh: Ssh = None, as_json: AsJson = False) -> None:
    """Show each key's name, limit, requests and tokens."""
    from sglrig.deploy import keys

    keys.show(_plan(host, ssh), as_json)


@keys_app.command("revoke")
def keys_revoke(host: Host, name: str, ssh: Ssh = None) -> None:
    """Refuse a key from now on."""
    from sglrig.deploy import keys

    keys.revoke(_plan(host, ssh), name)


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


@app.command()
def upgrade(
    version: Annotated[str, typer.Argument(help="A release on PyPI, or a commit for a host that is on one.")],
    host: UpgradedHost = None,
) -> None:
    """Carry the patches to another SGLang, test them there, and say what it does to a host."""
    from sglrig.upgrade import command

    command.upgrade(version, host)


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
    from sglrig.upgrade import command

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
    from sglrig.upgrade.capture import capture

    capture(folder, out, release)


@patch_app.command("edit")
def patch_edit(version: str, folder: WorkTree) -> None:
    """Open a series as git commits, in a new folder."""
    from sglrig.upgrade.editing import edit

    edit(version, folder)


@patch_app.command("save")
def patch_save(folder: WorkTree) -> None:
    """Write back the commits that `edit` or `upgrade` left. A series must pass its cases first."""
    from sglrig.upgrade import editing, own_patches

    (own_patches if (folder / own_patches.SETTINGS).exists() else editing).save(folder)


@sandbox_app.command("up")
def sandbox_up() -> None:
    """Boot it, unless it is running. A deploy to it does this too."""
    simulated.sandbox().up()


@sandbox_app.command(
    "ssh", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
def sandbox_ssh(command: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Open a shell on it, or run a command."""
    import os

    from sglrig.plan.model import SANDBOX

    os.execvp("ssh", ["ssh", *simulated.sandbox().ssh_options(), "--", SANDBOX, *(command or [])])


@sandbox_app.command("down")
def sandbox_down() -> None:
    """Stop it, and delete all that was put on it."""
    simulated.sandbox().down()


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
