"""Which units a deploy touches."""

from pathlib import Path

import pytest

from sglrig.deploy.change import change_to, taken_over
from sglrig.deploy.units import render_units
from sglrig.host import layout
from sglrig.host.facts import Facts, Unit
from sglrig.plan import make_plan
from tests.support.plans import pair

PREFILL, DECODE, ROUTER = (f"sglrig-{name}.service" for name in ("prefill-0", "decode-0", "router"))
OLD_LINKS = {"/etc/systemd/system/multi-user.target.wants/old.service": "/srv/old.service"}


@pytest.fixture
def units(host_file):
    def render(workers=None, **changes):
        return render_units(
            make_plan(host_file("blackwell", workers=workers or pair("0-1", "2-3"), **changes))
        )

    return render


def serving(units, **others):
    running = {
        name: Unit(LoadState="loaded", ActiveState="active", text=text) for name, text in units.items()
    }
    running[layout.TARGET].links = {str(layout.BOOT_LINK): ""}
    return Facts(units=running | others)


def test_a_first_deploy_writes_enables_and_starts_everything(units):
    change = change_to(units(), Facts())
    assert {Path(path).name for path in change.write} == {*change.start, layout.CANARY_UNIT} == set(units())
    assert list(change.link) == [str(layout.BOOT_LINK)]


def test_the_same_plan_changes_nothing(units):
    assert not change_to(units(), serving(units()))


def test_one_workers_flag_restarts_that_worker_alone(units):
    change = change_to(units(pair("0-1", "2-3", args={"log-level": "debug"})), serving(units()))
    assert change.stop == change.start == [DECODE]


def test_a_new_model_name_restarts_the_router_too(units):
    change = change_to(units(args={"served-model-name": "other"}), serving(units()))
    assert change.stop == [layout.CANARY_UNIT, DECODE, PREFILL, ROUTER]


def test_a_worker_that_leaves_is_deleted_and_the_rest_run_on(units):
    change = change_to(units(), serving(units([*pair("0-1", "2-3"), {"role": "decode", "gpus": "4-5"}])))
    assert (change.stop, change.start) == ([layout.CANARY_UNIT, "sglrig-decode-1.service", ROUTER], [ROUTER])
    assert change.delete == ["/etc/systemd/system/sglrig-decode-1.service"]


def test_a_worker_that_is_still_loading_is_left_alone(units):
    facts = serving(units())
    facts.units[DECODE].active, facts.units[DECODE].sub = "activating", "start-post"
    assert not change_to(units(), facts)


def test_a_stopped_service_is_started_again(units):
    facts = serving(units())
    facts.units[DECODE].active = "inactive"
    change = change_to(units(), facts)
    assert (change.stop, change.write, change.start) == ([], {}, [DECODE])


@pytest.mark.parametrize(("state", "runs"), [("active", True), ("activating", True), ("failed", False)])
def test_a_replaced_unit_comes_back_as_it_was(units, state, runs):
    old = {"old.service": Unit(LoadState="loaded", ActiveState=state, links=OLD_LINKS)}
    taken = taken_over(old, Facts(units=old))
    there = change_to(units(), Facts(units=old), take=taken)
    assert (there.stop, there.delete) == (list(old) * runs, list(OLD_LINKS))

    back = change_to({}, serving(units(), **{"old.service": Unit(LoadState="loaded")}), give=taken)
    assert (back.give_back, back.link) == (list(old) * runs, OLD_LINKS)
    assert set(back.stop) == set(units())
