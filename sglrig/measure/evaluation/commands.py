"""`sglrig eval`, and `sglrig compare` for its results."""

from pathlib import Path
from typing import Any

from sglrig.base.console import say, warn
from sglrig.base.errors import Failed, Refused
from sglrig.base.paths import data_dir
from sglrig.host.endpoints import open_endpoint
from sglrig.measure.evaluation import report
from sglrig.measure.evaluation.question_file import read_questions
from sglrig.measure.evaluation.results import TASKS, Evaluation
from sglrig.measure.evaluation.scoring import score, settings_for
from sglrig.measure.evaluation.significance import differences
from sglrig.measure.server import contacted
from sglrig.plan.values import suggestion


def tasks_in(typed: str) -> list[str]:
    words = typed.lower().replace(",", " ").split() or [""]
    if unknown := [word for word in words if word not in TASKS]:
        raise Refused(f"--tasks has {unknown[0]!r}, which is not a task", suggestion(unknown[0], TASKS))
    return [task for task in TASKS if task in words]


def evaluate(
    name: str,
    ssh: str | None,
    model: str | None,
    asked: dict[str, Any],
    file: Path | None,
    concurrency: int,
    seconds: int,
    out: Path | None,
    against: Path | None,
) -> None:
    """Scores a server. `asked` has the settings that were given; the earlier run supplies the others."""
    earlier, own = Evaluation.load(against) if against else None, read_questions(file) if file else []
    asked = (earlier.settings.model_dump() if earlier else {}) | asked
    if "file" in asked.get("tasks", ()) and not file:
        raise Refused("the task `file` has no questions", "add --questions FILE, or leave it out of --tasks")
    if file and "tasks" in asked:
        asked["tasks"] = list(dict.fromkeys([*asked["tasks"], "file"]))
    with open_endpoint(name, ssh, model) as opened:
        endpoint = contacted(opened, model)
        settings = settings_for(
            asked, endpoint.on_cpu, endpoint.context, endpoint.expected.calls_tools, bool(own)
        )
        run = Evaluation.new(endpoint, settings=settings)
        path = run.path_in(out or data_dir() / "eval")
        run.answers = score(endpoint, settings, own, concurrency, seconds)
    run.save(path)
    say(f"{report.as_table(run)}\n\nSaved {path}")
    if earlier:
        say()
        _judge(earlier, run, Failed)


def compare(earlier: Path, later: Path) -> None:
    _judge(Evaluation.load(earlier), Evaluation.load(later), Refused)


def _judge(earlier: Evaluation, later: Evaluation, if_unrelated: type[Failed | Refused]) -> None:
    """Prints the comparison, and fails if the later run is really worse."""
    found = differences(earlier.answers, later.answers)
    if not found:
        hint = "score the second with --against the first, which then asks the same questions"
        raise if_unrelated("the two evaluations have no question in common", hint)
    say(report.comparison(earlier, later, found))
    if earlier.settings.output_tokens != later.settings.output_tokens:
        warn("the two had different --output-tokens, which alone can change a score")
    if worse := [one.task for one in found if one.is_worse]:
        hint = "each saved file has the outcome and the end of each answer"
        raise Failed(f"the answers are worse than chance explains: {', '.join(worse)}", hint)
