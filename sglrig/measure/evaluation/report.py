"""An evaluation as a table, and two of them side by side."""

from collections import Counter

from sglrig.base.console import table
from sglrig.measure.evaluation.results import Evaluation, by_task
from sglrig.measure.evaluation.significance import Difference, wilson_interval


def as_table(run: Evaluation) -> str:
    rows = [["task", "right", "score", "95% interval", "the others"]]
    for task, answers in by_task(run.answers).items():
        right, others = (
            sum(one.right for one in answers),
            Counter(one.outcome for one in answers if not one.right),
        )
        low, high = wilson_interval(right, len(answers))
        rows.append(
            [
                f"recall at {run.settings.recall_tokens:,} tokens" if task == "recall" else task,
                f"{right} of {len(answers)}",
                f"{right / len(answers):.0%}",
                f"{low:.0%} to {high:.0%}",
                ", ".join(f"{count} {outcome}" for outcome, count in others.most_common()),
            ]
        )
    return f"{run.label}\n{table(rows, right=range(1, 4))}"


def comparison(earlier: Evaluation, later: Evaluation, found: list[Difference]) -> str:
    rows = [["task", "asked", "score", "lost", "gained", "change, 95% interval", "p", "verdict"]]
    for one in found:
        (low, high), now = one.interval, one.was_right - one.lost + one.gained
        scores = f"{one.was_right / one.asked:.0%} -> {now / one.asked:.0%}"
        counts = [f"{one.asked}", scores, f"{one.lost}", f"{one.gained}"]
        rows.append([one.task, *counts, f"{low:+.0%} to {high:+.0%}", f"{one.p:.2g}", _verdict(one)])
    return f"from {earlier.label}\nto   {later.label}\n{table(rows, right=range(1, 7))}"


def _verdict(difference: Difference) -> str:
    if difference.is_worse or difference.is_better:
        return "really worse" if difference.is_worse else "really better"
    return "within chance" if difference.could_show_a_loss else "too few were right to show a loss"
