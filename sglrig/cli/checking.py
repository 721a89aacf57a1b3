"""The commands that check what a server answers."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from sglrig.cli.options import AsJson, HostOrUrl, Junit, ModelName, Ssh, plan_for

app = typer.Typer()


@app.command()
def verify(
    target: HostOrUrl,
    ssh: Ssh = None,
    as_json: AsJson = False,
    junit: Junit = None,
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
    timeout: Annotated[int | None, typer.Option(min=1, help="Seconds for the whole run.")] = None,
    request_timeout: Annotated[
        int, typer.Option(min=1, help="Seconds that a request may stay silent.")
    ] = 120,
) -> None:
    """Check that a server reasons and calls tools, and say why if not. SGLRIG_API_KEY holds its key."""
    from sglrig.cli import verification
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
    limits = Limits(timeout or math.inf, request_timeout, samples)
    raise typer.Exit(
        0 if verification.run(target, ssh, expected, worker or [], limits, as_json, junit) else 1
    )


@app.command()
def diagnose(
    log: Annotated[str, typer.Argument(help="The log of any SGLang server, or - for stdin.")] = "-",
    host: Annotated[str | None, typer.Option(help="The host whose first worker wrote it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Name the cause of a failed start from its log, and the change that fixes it."""
    from sglrig.cli import diagnosis

    worker = plan_for(host, None).workers[0] if host else None
    raise typer.Exit(0 if diagnosis.run(log, worker, as_json) else 1)


@app.command("gpu-test")
def gpu_test(
    target: HostOrUrl,
    ssh: Ssh = None,
    junit: Junit = None,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Run kernel tests on a host without a card.")
    ] = False,
    ampere: Annotated[
        bool, typer.Option("--ampere", help="Take the tiny V4 through the Ampere route on any card.")
    ] = False,
) -> None:
    """Test the kernels on the host's card, with its workers stopped. Then run each check of `verify`."""
    import sglrig.cli.gpu_test

    raise typer.Exit(0 if sglrig.cli.gpu_test.run(target, ssh, rehearse, ampere, junit) else 1)


@app.command()
def prompt(
    host: HostOrUrl,
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE|ID", help="A request's JSON body, or the id of one whose text is kept."),
    ],
    later: Annotated[Path | None, typer.Argument(metavar="[FILE|ID]", help="A later one.")] = None,
    ssh: Ssh = None,
    api: Annotated[
        Literal["chat", "responses", "messages"] | None, typer.Option(help="If its fields do not tell.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the prompt that a request becomes, or where the prompts of two requests first differ."""
    import sglrig.cli.prompt

    sglrig.cli.prompt.run(host, ssh, [file, later] if later else [file], api, as_json)
