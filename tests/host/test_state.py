import pytest

from sglrig.base.errors import Refused
from sglrig.host.state import Release, State, parse_state
from sglrig.plan import make_plan


def test_deploying_the_same_release_again_keeps_the_previous_one():
    first, second = (Release.of(make_plan(host)) for host in ("demo", "kpro5"))
    state = parse_state(State().serving(first).serving(second).serving(second).model_dump_json())
    assert (state.release, state.previous) == (second, first)
    assert state.releases == [second, first]


@pytest.mark.parametrize(
    ("text", "expected"),
    [('{"format": 99}', "a newer sglrig"), ("", "damaged"), ('{"format": 1, "release": 3}', "damaged")],
)
def test_a_state_that_cannot_be_read_is_refused(text, expected):
    with pytest.raises(Refused, match=expected):
        parse_state(text)


def test_another_sglang_changes_each_workers_unit_and_not_the_routers(host_file):
    old, new = (Release.of(make_plan(host_file("sandbox", sglang=one))) for one in ("0.5.22", "0.5.23"))
    assert [one for one in new.stack.services if new.text_of(one) != old.text_of(one)] == new.stack.workers
