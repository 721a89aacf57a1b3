"""The commands that measure a server's speed and its quality, and that search for a faster one."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sglrig.base.errors import Refused
from sglrig.cli.options import Host, HostOrUrl, ModelName, Ssh

app = typer.Typer()

_AGENT = "For the agent workload"
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the results are kept.")]
Turns = Annotated[
    int | None, typer.Option(min=2, max=200, help="Of each session: 6.", rich_help_panel=_AGENT)
]
TurnTokens = Annotated[
    int | None, typer.Option(min=1, max=1_000_000, help="Of each tool result: 2,048.", rich_help_panel=_AGENT)
]
Pause = Annotated[
    float | None, typer.Option(min=0, max=600, help="Mean seconds before a turn: 2.", rich_help_panel=_AGENT)
]
FirstTokenTarget = Annotated[
    float | None, typer.Option(min=0, help="The most seconds to a first token: 5.", rich_help_panel=_AGENT)
]
SpeedTarget = Annotated[
    float | None, typer.Option(min=0, help="The least tokens/s for a user: 20.", rich_help_panel=_AGENT)
]
OutputTokens = Annotated[int | None, typer.Option(min=2, max=32_768, help="For each request: 256.")]
Samples = Annotated[int | None, typer.Option(min=1, max=2000, help="Questions of each built-in task: 100.")]
Questions = Annotated[Path | None, typer.Option(metavar="FILE", help="Also ask these, from a JSONL file.")]


def _given(**options: Any) -> dict[str, Any]:
    if any(isinstance(value, float) and not math.isfinite(value) for value in options.values()):
        raise Refused("a pause or a target is not a finite number", "write it as in 2.5")
    return {name: value for name, value in options.items() if value is not None}


def _one_length(typed: str | None) -> int | None:
    from sglrig.measure.bench.commands import numbers

    first, *more = [None] if typed is None else numbers("prompt-tokens", typed, 64, 10**6)
    if more:
        raise Refused(f"--prompt-tokens is {typed!r}, and the sessions share one prompt", "give one length")
    return first


@app.command()
def bench(
    target: HostOrUrl,
    ssh: Ssh = None,
    model: ModelName = None,
    concurrency: Annotated[str, typer.Option(metavar="N,N", help="Requests or sessions at once.")] = "1,4,16",
    prompt_tokens: Annotated[
        str | None, typer.Option(metavar="N,N", help="Prompt lengths: 256,8k,32k. For an agent, one: 16k.")
    ] = None,
    output_tokens: OutputTokens = None,
    out: Out = None,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier run, if not this target's last.")
    ] = None,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds for each point.")] = 900,
    workload: Annotated[
        Literal["synthetic", "agent"],
        typer.Option(help="Single prompts, or sessions that grow turn by turn."),
    ] = "synthetic",
    turns: Turns = None,
    turn_tokens: TurnTokens = None,
    pause: Pause = None,
    first_token_target: FirstTokenTarget = None,
    speed_target: SpeedTarget = None,
) -> None:
    """Measure latency and throughput with SGLang's bench_serving, and compare with an earlier run."""
    from sglrig.measure.bench import commands

    options = commands.BenchOptions(target, ssh, model, out, against, timeout)
    sizes = _given(turns=turns, turn_tokens=turn_tokens, pause_seconds=pause)
    sizes |= _given(first_token_seconds=first_token_target, tokens_per_second=speed_target)
    if workload == "agent":
        sizes |= _given(prompt_tokens=_one_length(prompt_tokens), output_tokens=output_tokens)
        loads = commands.numbers("concurrency", concurrency, 1, 512)
        commands.agent(options, loads, sizes)
    elif sizes:
        raise Refused("only an agent's sessions have turns, pauses and targets", "add --workload agent")
    else:
        lengths = "256,8192,32768" if prompt_tokens is None else prompt_tokens
        commands.synthetic(options, commands.grid(concurrency, lengths, output_tokens or 256))


@app.command("eval")
def evaluate(
    target: HostOrUrl,
    ssh: Ssh = None,
    model: ModelName = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An earlier result. Exits 1 if this one is really worse."),
    ] = None,
    tasks: Annotated[
        str | None, typer.Option(metavar="A,B", help="Of reasoning, tools, recall, file.")
    ] = None,
    questions: Questions = None,
    samples: Samples = None,
    recall_tokens: Annotated[
        int | None, typer.Option(min=128, max=1_000_000, help="The text to recall from: 32,768.")
    ] = None,
    output_tokens: Annotated[
        int | None, typer.Option(min=1, help="For a thought and its answer: 8,192.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="Requests at once.")] = 8,
    out: Out = None,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds for the whole run.")] = 7200,
) -> None:
    """Score reasoning, tool calls and long-context recall, each with a confidence interval."""
    from sglrig.measure.evaluation import commands

    asked = _given(samples=samples, recall_tokens=recall_tokens, output_tokens=output_tokens)
    asked |= {} if tasks is None else {"tasks": commands.tasks_in(tasks)}
    commands.evaluate(target, ssh, model, asked, questions, concurrency, timeout, out, against)


@app.command()
def compare(
    earlier: Path,
    later: Path,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw both: .svg, .png or .pdf.")] = None,
) -> None:
    """Compare two results that `bench` or `eval` saved."""
    from sglrig.measure.bench import commands
    from sglrig.measure.bench.agent.run import AgentRun
    from sglrig.measure.bench.results import SyntheticRun
    from sglrig.measure.evaluation import commands as evaluation
    from sglrig.measure.evaluation.results import Evaluation

    if not Evaluation.is_in(earlier):
        commands.compare(AgentRun if AgentRun.is_in(earlier) else SyntheticRun, earlier, later, plot)
    elif plot:
        raise Refused("evaluations have no plot", "leave out --plot")
    else:
        evaluation.compare(earlier, later)


@app.command()
def optimize(
    host: Host,
    ssh: Ssh = None,
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="How long the host may be out of service.")
    ] = "2h",
    check: Annotated[bool, typer.Option("--check", help="List the candidates, and contact nothing.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Try just this candidate. Repeat it for each.")
    ] = None,
    concurrency: Annotated[
        str, typer.Option(metavar="N,N", help="Sessions at once. The highest decides the winner.")
    ] = "1,8",
    questions: Questions = None,
    samples: Samples = None,
    out: Out = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not go on from an unfinished search.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before the outage.")] = False,
    prompt_tokens: Annotated[str | None, typer.Option(metavar="N", help="The shared prompt: 16k.")] = None,
    output_tokens: OutputTokens = None,
    turns: Turns = None,
    turn_tokens: TurnTokens = None,
    pause: Pause = None,
    first_token_target: FirstTokenTarget = None,
    speed_target: SpeedTarget = None,
) -> None:
    """Take the host out of service, try each candidate, and print the fastest whose answers are no worse."""
    from sglrig.measure.bench.commands import numbers
    from sglrig.measure.evaluation.question_file import read_questions
    from sglrig.measure.optimize import command
    from sglrig.measure.optimize.testbed import Options
    from sglrig.plan.candidates import Configuration

    original = Configuration.read(host, ssh)
    sizes = _given(prompt_tokens=_one_length(prompt_tokens), output_tokens=output_tokens, turns=turns)
    sizes |= _given(turn_tokens=turn_tokens, pause_seconds=pause)
    sizes |= _given(first_token_seconds=first_token_target, tokens_per_second=speed_target)
    loads, own = numbers("concurrency", concurrency, 1, 512), read_questions(questions) if questions else []
    if check:
        command.check(original, only or [])
    else:
        options = Options(loads, sizes, _given(samples=samples), own)
        command.optimize(original, budget, only or [], options, out, fresh, yes)
