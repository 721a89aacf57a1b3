import json
from random import Random

import pytest

from sglrig.measure.evaluation.results import Answer
from sglrig.measure.evaluation.significance import Difference, differences, wilson_interval
from tests.support.cli import sglrig


def answers(rights, task="recall"):
    outcomes = ("right" if right else "wrong" for right in rights)
    return [Answer(id=f"{task}-{at}", task=task, outcome=one, said="") for at, one in enumerate(outcomes)]


def save(path, rights, task="recall"):
    """An evaluation in format 1, which every later release must open."""
    settings = {"tasks": [task], "samples": len(rights), "recall_tokens": 512, "output_tokens": 64}
    run = {"format": 1, "kind": "eval", "target": "box", "model": "m", "release": None, "settings": settings}
    listed = [
        {"id": f"{task}-{at}", "task": task, "outcome": "right" if right else "cut off", "said": ""}
        for at, right in enumerate(rights)
    ]
    path.write_text(json.dumps(run | {"started": "2026-01-01T00:00:00Z", "answers": listed}))
    return path


def test_the_statistics_give_the_textbook_values():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert Difference("one", 100, 50, 9, 1, 1).p == 22 / 1024
    assert Difference("one", 10_000, 9000, 3000, 3000, 4).p == 1


def test_noise_is_rarely_called_a_loss_and_a_loss_of_a_fifth_is_mostly_found():
    random = Random(0)

    def found(damage):
        odds = [random.choice([0.1, 0.7, 0.95, 1, 1]) for _ in range(100)]
        earlier, later = (
            [
                one
                for task, share in (("reasoning", kept), ("tools", 1), ("recall", 1))
                for one in answers([random.random() < odd * share for odd in odds], task)
            ]
            for kept in (1, 1 - damage)
        )
        return any(one.is_worse for one in differences(earlier, later))

    assert sum(found(0) for _ in range(200)) <= 5
    assert sum(found(0.27) for _ in range(100)) >= 80  # 20 points of a score of 75%


@pytest.mark.parametrize(
    ("before", "after", "verdict", "status"),
    [
        (30, 15, "really worse", 1),
        (30, 27, "within chance", 0),
        (15, 30, "really better", 0),
        (3, 0, "too few were right to show a loss", 0),
    ],
)
def test_only_a_real_loss_fails_a_comparison(tmp_path, before, after, verdict, status):
    paths = (save(tmp_path / f"{n}.json", [at < n for at in range(40)]) for n in (before, after))
    assert verdict in sglrig("compare", *paths, expect=status)


def test_evaluations_of_other_questions_are_not_compared(tmp_path):
    paths = (save(tmp_path / f"{task}.json", [True], task) for task in ("recall", "tools"))
    assert "no question in common" in sglrig("compare", *paths, expect=2)
