import json
from pathlib import Path

import pytest

from sglrig.base.errors import Refused
from sglrig.host.state import Release, State, parse_state
from sglrig.plan import make_plan
from sglrig.plan.model import MAIN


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


def test_a_state_from_before_the_canary_opens_whole_and_can_be_rolled_back_to():
    text = Path(__file__).with_name("state-format-1.json").read_text()
    old = parse_state(parse_state(text).serving(Release.of(make_plan("sandbox"))).model_dump_json()).previous
    stored = json.loads(text)["release"]
    assert (old.id, old.units[MAIN]) == (stored["id"], stored["units"])
    assert not old.stack.stand_in
    assert old.stack.runtimes == [stored["plan"]["runtime"]]
    assert [service.ready_url for service in old.stack.services][-1] == "http://127.0.0.1:31000/readiness"


def test_another_sglang_changes_each_workers_unit_and_not_the_routers(host_file):
    old, new = (Release.of(make_plan(host_file("sandbox", sglang=one))) for one in ("0.5.22", "0.5.23"))
    assert [one for one in new.stack.services if new.text_of(one) != old.text_of(one)] == new.stack.workers
