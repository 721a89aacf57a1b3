"""The search's decisions, on a testbed whose speed and answers follow from each candidate's variables."""

import json
import time
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from sglrig.base.errors import Failed, Refused
from sglrig.base.processes import Interrupted, OutOfTime, time_limit
from sglrig.host.remote.connection import LeaseLost
from sglrig.measure.bench.agent.results import AgentPoint
from sglrig.measure.evaluation.results import Answer
from sglrig.measure.optimize import report
from sglrig.measure.optimize import search as searching
from sglrig.measure.optimize.command import seconds_in
from sglrig.measure.optimize.results import Search
from sglrig.plan.candidates import Configuration
from tests.measure.bench.test_agent import STORED
from tests.support.cli import sglrig

pytestmark = pytest.mark.slow

CANDIDATES = {
    "in the noise": {"env": {"GAIN": 1.05}},
    "good": {"env": {"GAIN": 1.5}},
    "again": {"env": {"GAIN": 1.5}},
    "unknown flag": {"env": {"FAULT": "rehearse", "MORE": 3}},
    "dies": {"env": {"FAULT": "start", "MORE": 3}},
    "hangs": {"env": {"FAULT": "benchmark", "MORE": 3}},
    "damaged": {"env": {"RIGHT": 20, "MORE": 3}},
    "cramped": {"env": {"CONTEXT": 4000, "MORE": 3}},
    "no plan": {"layout": ["prefill"]},
    "better": {"env": {"MORE": 1.2, "RIGHT": 38}},
}


class FakeTestbed:
    """Each start and each benchmark takes a minute."""

    def __init__(self):
        self.now, self.started, self.scored, self.drift, self.error = 0, [], 0, 1, {}

    def rehearse(self, configuration):
        self.env = configuration.plan.workers[0].env
        self._do("rehearse", 0)

    def start(self):
        self.started.append(self.env)
        self._do("start", 60)

    def benchmark(self, trial):
        self._do("benchmark", 60)
        speed = float(self.env.get("GAIN", 1)) * float(self.env.get("MORE", 1))
        speed *= self.drift if len(self.started) > 1 else 1
        trial.points = [AgentPoint(**STORED["points"][0] | {"rounds": [speed * n for n in (97, 100, 103)]})]
        trial.context = int(self.env.get("CONTEXT", 8000))

    def score(self):
        self.scored, right = self.scored + 1, int(self.env.get("RIGHT", 40))
        outcomes = ["right"] * right + ["wrong"] * (50 - right)
        return [Answer(id=str(at), task="recall", outcome=one, said="") for at, one in enumerate(outcomes)]

    def check_connection(self):
        if isinstance(error := self.error.get(len(self.started)), LeaseLost):
            raise error

    def _do(self, what, seconds):
        self.now += seconds
        if what == "benchmark" and len(self.started) in self.error:
            raise self.error[len(self.started)]
        if self.env.get("FAULT") == what:
            raise Failed(f"it failed to {what}", evidence="first\nOSError: the cause\nKilling process 7")


@pytest.fixture
def rig(host_file, tmp_path, monkeypatch):
    """Runs a search as the command does: from what the last run saved."""
    path = tmp_path / "search.json"
    host = host_file("demo")
    with Path(host).open("a") as file:
        file.write(f"candidates: {json.dumps(CANDIDATES)}\n")
    original = Configuration.read(host, None)
    Search(target="box", model="m", release="r", started=datetime.now(UTC), key="k").save(path)

    def run(testbed, minutes=600, candidates=CANDIDATES):
        monkeypatch.setattr(searching, "time", SimpleNamespace(monotonic=lambda: testbed.now))
        search = Search.load(path)
        searching.Searcher(search, original, testbed, 60 * minutes, lambda: search.save(path)).run(
            list(candidates)
        )
        return Search.load(path)

    return SimpleNamespace(run=run, original=original, path=path)


def verdicts(search):
    return {one.changes[-1]: one.verdict for one in search.trials if one.changes}


def test_only_a_candidate_that_is_faster_and_as_good_can_win(rig, tmp_path):
    search = rig.run(testbed := FakeTestbed())
    assert verdicts(search) == {
        "in the noise": "no faster",
        "good": "faster",
        "again": "nothing new",
        "unknown flag": "refused",
        "dies": "failed",
        "hangs": "failed",
        "damaged": "worse",
        "cramped": "less context",
        "no plan": "refused",
        "better": "faster",
    }
    assert (search.winner.changes, search.finished, testbed.scored) == (["good", "better"], True, 4)
    assert "+ dies: it failed to start: OSError: the cause" in report.as_table(search)
    outcome = report.outcome(search, rig.original)
    assert ("good + better, at 1.80 x" in outcome, "+  GAIN: 1.5\n+  MORE: 1.2" in outcome) == (True, True)
    report.plot(search, tmp_path / "plot.svg")
    assert "damaged (worse)" in (tmp_path / "plot.svg").read_text()


def test_a_gain_that_the_host_file_shows_too_when_it_is_measured_again_does_not_win(rig):
    testbed = FakeTestbed()
    testbed.drift = 1.3
    search = rig.run(testbed, candidates=["in the noise"])
    assert (verdicts(search), search.winner) == ({"in the noise": "faster"}, None)
    assert "No candidate is faster" in report.outcome(search, rig.original)


@pytest.mark.parametrize("error", [Interrupted(130), LeaseLost("lost")], ids=["Ctrl-C", "SSH"])
@pytest.mark.parametrize("start", [1, 2, 3, 6, 9])
def test_an_interrupted_search_goes_on_to_the_same_end_and_blames_no_candidate(rig, error, start):
    first, second = FakeTestbed(), FakeTestbed()
    first.error = {start: error}
    with pytest.raises(type(error)):
        rig.run(first)
    assert Search.load(rig.path).winner is None
    search = rig.run(second)
    assert (search.winner.changes, len(search.trials)) == (["good", "better"], len(CANDIDATES) + 2)
    assert len(first.started) + len(second.started) == 9 + 1


def test_the_budget_leaves_time_to_confirm_the_winner_and_a_second_budget_goes_on(rig):
    search = rig.run(testbed := FakeTestbed(), minutes=9)
    assert (search.winner.changes, search.finished, testbed.now) == (["good"], False, 8 * 60)
    assert rig.run(FakeTestbed()).winner.changes == ["good", "better"]


def test_a_candidate_that_the_budget_cuts_short_stays_untried(rig):
    testbed = FakeTestbed()
    testbed.error = {2: OutOfTime(1)}
    search = rig.run(testbed)
    assert (search.untried(list(CANDIDATES)), search.finished) == (list(CANDIDATES), False)


def test_a_time_limit_ends_a_wait():
    with pytest.raises(OutOfTime), time_limit(0.01):
        time.sleep(60)


@pytest.mark.parametrize("typed", ["1.5h", "90m", "1h30m", " 1 hour 30 mins ", "5400S"])
def test_a_budget_is_read_as_people_write_it(typed):
    assert seconds_in(typed) == 5400


@pytest.mark.parametrize("typed", ["", "2", "0h", "-2h", "8d", "200h", "5ms"])
def test_another_budget_is_refused(typed):
    with pytest.raises(Refused, match="--budget is"):
        seconds_in(typed)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (("demo",), "nor its profile lists a candidate"),
        (("smollm2", "--only", "one wroker"), "did you mean one worker"),
        (("smollm2", "--prompt-tokens", "8k"), "the context has 8,192"),
    ],
)
def test_a_search_that_cannot_run_is_refused_before_the_host_is_contacted(words, why):
    assert why in sglrig("optimize", *words, expect=2)
