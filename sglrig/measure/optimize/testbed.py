"""Runs each configuration of a search on the host, and then gives the host its own release back."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sglrig.agent.executor import execute
from sglrig.agent.steps import steps
from sglrig.base.console import note
from sglrig.base.errors import Failed, Refused
from sglrig.deploy.goals import recorded_goal, trial_goal
from sglrig.deploy.host import RemoteHost
from sglrig.deploy.preparation import prepared, surveyed
from sglrig.deploy.prepare.rehearsal import rehearse_changes
from sglrig.deploy.transaction import observe
from sglrig.host.endpoints import endpoint_of
from sglrig.host.rehearsal.model import with_detections
from sglrig.host.remote.connections import Connections
from sglrig.host.state import Release, read_state
from sglrig.measure.bench.agent.measure import measure
from sglrig.measure.bench.agent.workload import Writer, workload_for
from sglrig.measure.evaluation.questions import Question
from sglrig.measure.evaluation.results import Answer
from sglrig.measure.evaluation.scoring import score, settings_for
from sglrig.measure.optimize.results import ROUNDS, Search, Trial
from sglrig.measure.server import contacted
from sglrig.plan.candidates import Configuration
from sglrig.plan.model import Plan
from sglrig.verify.endpoint import Endpoint

_SLOWEST = 5  # times the baseline's benchmark: past that a candidate hangs, or cannot win


@dataclass(frozen=True)
class Options:
    loads: list[int]
    sizes: dict[str, Any]  # the fields of the workload that were asked for
    scoring: dict[str, Any]  # and those of the evaluation's settings
    questions: list[Question] = field(default_factory=list)


@dataclass
class HostTestbed:
    connections: Connections
    plan: Plan  # of the configuration that was last rehearsed
    search: Search
    options: Options
    touched: bool = False

    def rehearse(self, configuration: Configuration) -> None:
        connections, trial = self.connections, configuration.trial_plan
        # Under another name, its rehearsal does not replace the host file's own record.
        trial = trial.but(host=f"{trial.host}-trial")
        ready = prepared(
            connections, surveyed(connections, trial, warns=False, sets_key=False), sets_key=False
        )
        self.plan = read_state(connections).completing(ready.plan)
        for one in rehearse_changes(
            connections, self.plan, Release.of(self.plan), ready.facts, True
        ).values():
            self.plan = with_detections(self.plan, one.workers)

    def start(self) -> None:
        host, self.touched = RemoteHost(self.connections, self.plan, quiet=True), True
        now = observe(host)
        execute(host, steps(now.machines, trial_goal(now, Release.of(host.plan))))

    def benchmark(self, trial: Trial) -> None:
        search, (*lower, highest) = self.search, self.options.loads
        seconds = max(60, _SLOWEST * search.trials[0].bench_seconds) if search.trials else math.inf
        with self._endpoint() as endpoint:
            if not (search.workload and search.settings):
                self._size(endpoint.on_cpu, endpoint.context, endpoint.expected.calls_tools)
            assert search.workload
            writer, trial.context = Writer.measured(endpoint, search.workload), endpoint.context
            trial.points = [
                measure(endpoint, writer, load, ROUNDS if load == highest else 1, seconds)
                for load in (*lower, highest)
            ]

    def _size(self, on_cpu: bool, context: int | None, calls_tools: bool) -> None:
        options = self.options
        self.search.workload = workload_for(options.sizes, on_cpu, context, options.loads[-1])
        self.search.settings = settings_for(
            options.scoring, on_cpu, context, calls_tools, bool(options.questions)
        )

    def score(self) -> list[Answer]:
        assert self.search.settings
        with self._endpoint() as endpoint:
            return score(endpoint, self.search.settings, self.options.questions, 8, math.inf)

    def check_connection(self) -> None:
        observe(RemoteHost(self.connections, self.plan))

    @contextmanager
    def restoring(self, release: Release) -> Iterator[None]:
        """Ends with the recorded release. If that is cut short, the automatic rollback does it."""
        try:
            yield
        except Refused as error:
            error.exit_code = Failed.exit_code if self.touched else error.exit_code
            raise
        finally:
            if self.touched:
                note(f"\nReturning to release {release.id}")
                host = RemoteHost(self.connections, self.plan).verifying(release)
                now = observe(host)
                execute(host, steps(now.machines, recorded_goal(now)))
                note(f"Release {release.id} is {'serving again' if now.runs else 'stopped, as it was'}.")

    @contextmanager
    def _endpoint(self) -> Iterator[Endpoint]:
        with endpoint_of(self.plan, self.plan.models[0], self.connections) as opened:
            yield contacted(opened)
