"""The real coding agents, with the settings that sglrig prints, behind a long queue and through an outage."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from sglrig.agent import registration
from sglrig.base.paths import HOSTS
from sglrig.deploy.run import router_folder, started
from sglrig.plan import make_plan
from sglrig.plan.units.rendering import as_the_router_lists
from sglrig_scripted.script import dictation
from tests.support.health import group
from tests.support.sessions import CLIENTS, Session

pytestmark = pytest.mark.drill

PAST_THEIR_PATIENCE = 345  # seconds
ANSWER = "It was worth the wait"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    file, keys = (
        tmp_path_factory.mktemp("host") / "waiting.yml",
        {"workers": [{"role": "both"}], "router": {"hold": "10s"}},
    )
    file.write_text(yaml.safe_dump(yaml.safe_load((HOSTS / "demo.yml").read_text()) | keys))
    with started(plan := make_plan(str(file))) as services:
        yield plan, services


def turns_around(plan, folder, trouble):
    """Has each agent take a turn while `trouble` runs, and returns the statuses that each got."""
    sessions = {name: Session(client, plan, folder / name) for name, client in CLIENTS.items()}
    with ThreadPoolExecutor() as pool:
        asked = {name: pool.submit(one.say, dictation(ANSWER), seconds=600) for name, one in sessions.items()}
        trouble()
    turns = {name: one.result() for name, one in asked.items()}
    assert {
        name: turn.complaints or turn.said for name, turn in turns.items() if ANSWER not in turn.said
    } == {}
    return {
        name: [one.status for one in turn.requests if one.request.get("tools")]
        for name, turn in turns.items()
    }


def test_each_agent_waits_out_a_long_queue_with_its_first_request(stack, tmp_path):
    """A scheduler that stands still is a queue that does not move. Under `sglrig run`, no canary ends it."""
    plan, services = stack
    (scheduler,) = (
        pid for pid, name in group(services.children["worker-0"].process.pid) if "schedul" in name
    )

    def go_on_later():
        time.sleep(PAST_THEIR_PATIENCE)
        os.kill(scheduler, signal.SIGCONT)

    os.kill(scheduler, signal.SIGSTOP)
    assert turns_around(plan, tmp_path, go_on_later) == {name: [200] for name in CLIENTS}


def test_each_agent_rides_out_an_outage_that_is_longer_than_the_hold(stack, tmp_path):
    plan, _ = stack
    worker, key = as_the_router_lists(plan.workers[0]), registration.smg_key(router_folder(plan))

    def come_back_later():
        time.sleep(40)
        registration.until(lambda: registration.add_missing(plan.router.url, [worker], key))

    registration.until(lambda: registration.remove(plan.router.url, worker, key))
    statuses = turns_around(plan, tmp_path, come_back_later)
    assert {name: (own[0], own[-1]) for name, own in statuses.items()} == dict.fromkeys(CLIENTS, (503, 200))
