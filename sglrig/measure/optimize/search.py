"""Tries each candidate on top of the best configuration so far, for as long as the budget lasts."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol

from sglrig.base.console import note
from sglrig.base.errors import Failed, Refused, SglrigError
from sglrig.base.processes import OutOfTime, time_limit
from sglrig.measure.evaluation.results import Answer
from sglrig.measure.evaluation.significance import differences
from sglrig.measure.optimize.results import Search, Trial, is_faster
from sglrig.plan.candidates import Configuration

_SAME_CONTEXT = 0.98  # the memory that is free at a start varies a little


class Testbed(Protocol):
    def rehearse(self, configuration: Configuration) -> None:
        """Raises if preflight or SGLang's own code refuses the configuration."""

    def start(self) -> None:
        """Runs the configuration that was last rehearsed, and raises unless it passes the smoke test."""

    def benchmark(self, trial: Trial) -> None:
        """Fills in the trial's points and its context."""

    def score(self) -> list[Answer]: ...

    def check_connection(self) -> None:
        """Raises if the host is out of reach, which is no candidate's fault."""


def configuration_of(original: Configuration, changes: list[str]) -> Configuration:
    return reduce(Configuration.changed, (original.candidates[name] for name in changes), original)


@dataclass
class Searcher:
    search: Search
    original: Configuration
    testbed: Testbed
    deadline: float  # by time.monotonic()
    save: Callable[[], None]

    def run(self, candidates: list[str]) -> None:
        """Goes on from the trials that the search has. It ends with the baseline again, to show any drift."""
        search = self.search
        try:
            if not search.trials:
                with time_limit(self.deadline - time.monotonic()):
                    self._record(self._baseline(scored=True))
            for name in search.untried(candidates):
                # One more start and benchmark must stay for the last baseline.
                left = self.deadline - time.monotonic() - self._longest_trial
                if left < self._longest_trial:
                    break
                with time_limit(left):
                    self._record(self._try(name))
        except OutOfTime:
            note("The budget is spent")
        if search.trials and search.best.changes and search.trials[-1].verdict != "baseline":
            self._record(self._baseline(scored=False))
        search.finished = bool(search.trials) and not search.untried(candidates)
        self.save()

    @property
    def _longest_trial(self) -> float:
        trials = self.search.trials
        return max(one.start_seconds for one in trials) + trials[0].bench_seconds

    def _record(self, trial: Trial) -> None:
        self.search.trials.append(trial)
        self.save()
        if trial.changes:
            note(f"{trial.changes[-1]}: {trial.verdict}" + (trial.reason and f": {trial.reason}"))

    def _baseline(self, scored: bool) -> Trial:
        note("\nMeasuring the host file as it is")
        trial = Trial(digest=self.original.digest)
        self.testbed.rehearse(self.original)
        self._start_and_benchmark(trial)
        trial.answers = self.testbed.score() if scored else []
        return trial

    def _start_and_benchmark(self, trial: Trial) -> None:
        began = time.monotonic()
        self.testbed.start()
        trial.start_seconds = time.monotonic() - began
        self.testbed.benchmark(trial)
        trial.bench_seconds = time.monotonic() - began - trial.start_seconds

    def _try(self, name: str) -> Trial:
        trial = Trial(changes=[*self.search.best.changes, name], verdict="refused")
        note(f"\nTrying {' + '.join(trial.changes)}")
        try:
            configuration = configuration_of(self.original, trial.changes)
            trial.digest = configuration.digest
            if any(one.digest == trial.digest for one in self.search.trials):
                return trial.model_copy(update={"verdict": "nothing new"})
            self.testbed.rehearse(configuration)
            trial.verdict = "failed"
            self._start_and_benchmark(trial)
            self._judge(trial)
        except (Failed, Refused) as error:
            self.testbed.check_connection()
            # A deploy's hints do not hold in the middle of a search.
            note("\n".join(str(replace(one, help="")) for one in error.problems))
            trial.reason = _cause(error)
        return trial

    def _judge(self, trial: Trial) -> None:
        """Gives the verdict. Scoring takes long, so only a trial that could win is scored."""
        baseline = self.search.trials[0]
        if trial.context and baseline.context and trial.context < _SAME_CONTEXT * baseline.context:
            trial.verdict, trial.reason = (
                "less context",
                f"{trial.context:,} tokens, from {baseline.context:,}",
            )
        elif not is_faster(trial.rounds, self.search.best.rounds):
            trial.verdict = "no faster"
        else:
            trial.answers = self.testbed.score()
            lost = [one for one in differences(baseline.answers, trial.answers) if one.is_worse]
            trial.verdict = "worse" if lost else "faster"
            trial.reason = "; ".join(f"{one.task} lost {one.lost} and gained {one.gained}" for one in lost)


def _cause(error: SglrigError) -> str:
    """Returns the failure, with its first diagnosis or else the last exception or line of its evidence."""
    first, *causes = error.problems
    lines = re.findall(r"\w+(?:Error|Exception): .*", first.evidence) or first.evidence.strip().splitlines()
    details = [one.message for one in causes[:1]] or lines[-1:]
    return " ".join(": ".join([first.message, *details]).split())[:400]
