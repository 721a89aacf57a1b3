import json

import pytest

from sglrig.base.errors import Refused
from sglrig.measure.bench.commands import grid
from sglrig.measure.bench.results import SyntheticRun
from tests.support.cli import sglrig


def save(path, short=10.0, long=20.0, **changes):
    """A run in format 1, which every later release must open."""
    points = [
        {"concurrency": 1, "prompt_tokens": length, "counted_prompt_tokens": length, "output_tokens": 256}
        | {"requests": 4, "first_token_ms": 50, "first_token_p99_ms": 60, "tokens_per_second": 90}
        | {"per_token_ms": time, "per_token_p99_ms": time}
        for length, time in ((256, short), (8192, long))
    ]
    run = {"format": 1, "target": "box", "model": "$m^", "release": None, "started": "2026-01-01T00:00:00Z"}
    path.write_text(json.dumps(run | {"points": points} | changes))
    return path


@pytest.mark.parametrize(("short", "long", "warns"), [(30, 20, True), (12, 20, False), (10, 60, False)])
def test_only_a_much_slower_token_at_a_short_prompt_warns(tmp_path, short, long, warns):
    earlier, later = save(tmp_path / "a.json"), save(tmp_path / "b.json", short, long)
    said = sglrig("compare", earlier, later, "--plot", tmp_path / "both.png")
    assert f"10.0 -> {short:.1f} ({short / 10:.2f} x)" in said
    assert ("warning" in said) == warns
    assert (tmp_path / "both.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("changes", "why"),
    [({"format": 2}, "a newer sglrig"), ({"points": []}, "no point in common"), ({"points": 3}, "is not a")],
)
def test_a_run_that_cannot_be_compared_is_refused(tmp_path, changes, why):
    assert why in sglrig("compare", save(tmp_path / "a.json"), save(tmp_path / "b.json", **changes), expect=2)


def test_the_earlier_run_is_the_last_of_the_same_target(tmp_path):
    for month, target in ((1, "box"), (2, "box"), (3, "other")):
        save(tmp_path / f"{9 - month}.json", started=f"2026-0{month}-01T00:00:00Z", target=target)
    (tmp_path / "notes.json").write_text("[]")
    assert SyntheticRun.last(tmp_path, "box", "$m^").started.month == 2


def test_lists_may_be_typed_loosely_and_are_bounded():
    assert grid("4, 1 4", "8K,256", 16) == grid("1,4", "256,8192", 16)
    for concurrency, lengths in (("", "256"), ("0", "256"), ("1", "many"), ("512", "1000000")):
        with pytest.raises(Refused):
            grid(concurrency, lengths, 16)
