import pytest

from sglrig.deploy.state import Release, State, stored_state
from sglrig.errors import Refused
from sglrig.host import layout
from sglrig.host.facts import Facts
from sglrig.plan import make_plan


def opened(text):
    return stored_state(Facts(files={str(layout.STATE): text}))


def test_deploying_the_same_release_again_keeps_the_previous_one():
    first, second = (Release.of(make_plan(host)) for host in ("demo", "kpro5"))
    state = opened(State().serving(first).serving(second).serving(second).model_dump_json())
    assert (state.release, state.previous) == (second, first)
    assert state.runtimes == [second.plan.runtime, first.plan.runtime]


@pytest.mark.parametrize(
    ("text", "expected"),
    [('{"format": 99}', "a newer sglrig"), ("", "damaged"), ('{"format": 1, "release": 3}', "damaged")],
)
def test_a_state_that_cannot_be_read_is_refused(text, expected):
    with pytest.raises(Refused, match=expected):
        opened(text)
