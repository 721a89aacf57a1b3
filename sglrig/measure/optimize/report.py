"""A search as a table, a plot, and a change to the host file."""

import statistics
from pathlib import Path

from sglrig.base.console import table
from sglrig.measure.bench.agent.plot import draw
from sglrig.measure.evaluation.significance import differences
from sglrig.measure.optimize.results import Search, Trial
from sglrig.measure.optimize.search import configuration_of
from sglrig.plan.candidates import Configuration


def as_table(search: Search) -> str:
    lowest, highest = (search.trials[0].points[at].concurrency for at in (0, -1))
    heads = ["configuration", "tokens/s a user", "tokens/s in all", "rounds", "gain", "later turns, ms"]
    rows, notes = [[*heads, "on target", "right", "verdict"]], []
    for name, trial in _named(search).items():
        figures = [""] * 6
        if trial.points:
            top = trial.points[-1]
            figures = [
                f"{trial.points[0].user_tokens_per_second:.1f}",
                f"{top.tokens_per_second:.1f}",
                f"{min(top.rounds):.1f} to {max(top.rounds):.1f}",
                f"{_gain(search, trial):.2f} x",
                f"{top.later_turns_ms:.0f}",
                f"{top.sessions_on_target} of {top.sessions}",
            ]
        right = f"{sum(one.right for one in trial.answers)} of {len(trial.answers)}" if trial.answers else ""
        rows.append([name, *figures, right, trial.verdict])
        notes += [f"{name}: {trial.reason}"] if trial.reason else []
    legend = (
        f"A user's speed is with {lowest} at once, and the other figures with {highest}. "
        "Each candidate builds on the last faster one above it."
    )
    return "\n".join([search.label, str(search.workload), table(rows, right=range(1, 8)), legend, *notes])


def outcome(search: Search, original: Configuration) -> str:
    winner = search.winner
    if winner is None:
        if search.best.changes and search.trials[-1].verdict != "baseline":
            return "There is no winner yet: the host file must be measured once more, to rule out drift."
        return "No candidate is faster than the host file by more than the noise, with answers as good."
    overall = differences(search.trials[0].answers, winner.answers)[-1]
    low, high = overall.interval
    quality = f"Its score changes by {low:+.0%} to {high:+.0%} (95% interval)."
    if not overall.could_show_a_loss:
        quality = "Too few answers were right to show a loss of quality: add --questions that it can answer."
    return (
        f"The winner is {' + '.join(winner.changes)}, at {_gain(search, winner):.2f} x the throughput. "
        f"{quality}\nTo use it, make this change and deploy:\n\n"
        + original.diff_to(configuration_of(original, winner.changes))
    )


def plot(search: Search, path: Path) -> None:
    trials = {name: one for name, one in _named(search).items() if one.points}
    out = {name: f"{name} ({one.verdict})" for name, one in trials.items() if one.verdict not in _ALLOWED}
    draw(path, search.label, {out.get(name, name): one.points for name, one in trials.items()}, out.values())


_ALLOWED = ("baseline", "faster", "no faster")


def _gain(search: Search, trial: Trial) -> float:
    return statistics.median(trial.rounds) / statistics.median(search.baseline_rounds)


def _named(search: Search) -> dict[str, Trial]:
    named: dict[str, Trial] = {}
    for trial in search.trials:
        name = f"+ {trial.changes[-1]}" if trial.changes else "the host file"
        while name in named:
            name += " again"
        named[name] = trial
    return named
