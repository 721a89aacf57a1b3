"""Which steps a change takes, and in which order."""

import dataclasses
import json
from pathlib import Path

import pytest

from sglrig.agent import layout
from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Delete, Deregister, Desired, Goal, Install, SetKey, SmokeTest, Start, Stop
from sglrig.agent.protocol import decode
from sglrig.agent.steps import steps
from sglrig.agent.unit_facts import facts_of
from sglrig.base.errors import Failed
from sglrig.deploy import preview
from sglrig.host.state import Release, State, parse_state
from sglrig.plan import make_plan
from tests.support.fake_host import BROKEN, FakeHost
from tests.support.plans import PAIR, TWO_DECODES, TWO_HOSTS, TWO_WHOLE, in_runtime, pair

DEBUG = {"log-level": "debug"}


def serving(release):
    host = FakeHost()
    host.deploy(release)
    return host


def short(units):
    return [unit.removeprefix("sglrig-").removesuffix(".service") for unit in units]


def stopped(todo):
    return short(unit for step in todo if isinstance(step, Stop) for unit in step.units)


def rolled(todo):
    return [step.worker.name for step in todo if isinstance(step, Deregister)]


def said(todo):
    return "\n".join(preview.restarts(todo, "box"))


def test_the_same_release_is_only_verified(release):
    todo = serving(release(PAIR)).deploy(release(PAIR))
    assert [type(step).__name__ for step in todo] == ["WaitReady", "Register", "SmokeTest"]


def test_a_change_is_armed_first_and_recorded_after_the_smoke_test(release):
    todo = serving(release(PAIR)).deploy(release(pair("0-1", "2-3", args=DEBUG), kernels="auto"))
    assert list(preview.numbered(todo, "box")) == [
        " 1. box would arm the automatic rollback",
        " 2. box would stop: sglrig-decode-0.service",
        " 3. box would write: sglrig-decode-0.service",
        " 4. box would tune the kernels for decode-0, where no result is stored",
        " 5. box would start: sglrig-decode-0.service",
        " 6. box would wait for prefill-0, decode-0, router",
        " 7. box would register prefill-0, decode-0 with the router",
        " 8. box would run the smoke test",
        " 9. box would record the release",
    ]
    assert "This is an outage" in said(todo)


def test_a_new_model_name_restarts_the_router_too(release):
    todo = serving(release(PAIR)).deploy(release(PAIR, args={"served-model-name": "other"}))
    assert stopped(todo) == ["canary", "decode-0", "prefill-0", "router"]


def test_a_worker_that_leaves_is_deleted_and_the_rest_run_on(release):
    host = serving(release(TWO_DECODES))
    assert stopped(host.deploy(release(PAIR))) == ["canary", "decode-1", "router"]
    assert host.serves(release(PAIR))


@pytest.mark.parametrize(
    "keys", [{"router": {"port": 30001, "args": DEBUG}}, {"workers": PAIR}], ids=["its flags", "its workers"]
)
def test_a_change_to_the_router_keeps_its_port_open_and_no_stopped_worker_in_it(release, keys):
    host, new = serving(release(TWO_DECODES)), release(**{"workers": TWO_DECODES} | keys)

    def watch(host):
        running = host.machines[MAIN].running
        assert running.keys() >= {layout.ROUTER_SOCKET, layout.ROUTER_UNIT}
        is_new = running[layout.ROUTER_UNIT] == new.units[MAIN][layout.ROUTER_UNIT]
        assert is_new or "sglrig-decode-1.service" in running or "decode-1" in host.deregistered

    host.watchers = [watch]
    assert "outage" not in said(host.deploy(new))
    assert host.serves(new)


def test_no_worker_that_would_take_an_envelope_for_a_prompt_joins_a_router_that_sends_them(release):
    host, sent = serving(release(TWO_WHOLE)), set()
    host.watchers = [
        lambda host: sent.update(
            facts_of(host.machines[MAIN].running.get(layout.ROUTER_UNIT, "")).sends_envelopes
            for _, text in host.workers()
            if "--log-level" in text
        )
    ]
    new = release(TWO_WHOLE, args=DEBUG)
    router = new.stack.router.but(proxy=dataclasses.replace(new.stack.router.proxy, envelope=False))
    host.deploy(Release.of(new.plan_for(new.deployed_from).but(router=router)))
    assert sent == {False}


@pytest.mark.parametrize(("state", "starts"), [("activating", False), ("inactive", True), ("failed", True)])
def test_a_worker_that_is_loading_is_left_alone_and_one_that_is_down_is_started(release, state, starts):
    have = serving(release(PAIR)).observe([])
    have[MAIN].units["sglrig-decode-0.service"].active = state
    assert (
        steps(have, Goal({MAIN: Desired(release(PAIR).units[""])}))
        == [Start(MAIN, ["sglrig-decode-0.service"])] * starts
    )


def second_decode(**args):
    return [*PAIR, TWO_DECODES[2] | {"args": args}]


@pytest.mark.parametrize(
    ("workers", "changes", "wanted"),
    [
        (TWO_DECODES, {"args": DEBUG}, ["decode-0", "decode-1"]),
        (TWO_DECODES, {"workers": second_decode(**DEBUG)}, ["decode-1"]),
        (TWO_DECODES, {"router": {"port": 30005}}, []),
        (TWO_DECODES, {"workers": [TWO_DECODES[0], TWO_DECODES[2], TWO_DECODES[1]]}, []),
        (TWO_DECODES, {"workers": PAIR, "args": DEBUG}, []),
        (TWO_DECODES, {"sglang": "0.5.22"}, []),
        (TWO_DECODES, {"args": {"kv-cache-dtype": "fp8_e5m2"}}, []),
        (TWO_DECODES, {"args": {"revision": "v2"}}, []),
        (TWO_DECODES, {"args": {"quantization": "fp8"}}, []),
        (TWO_DECODES, {"workers": second_decode(**{"kv-cache-dtype": "fp8_e5m2"})}, []),
        (TWO_DECODES, {"workers": second_decode(**{"kv-cache-d": "fp8_e5m2"})}, []),
        (TWO_WHOLE, {"sglang": "0.5.22", "args": {"revision": "v2"}}, ["worker-0", "worker-1"]),
        (TWO_WHOLE, {"args": {"served-model-name": "other"}}, []),
    ],
)
def test_workers_roll_only_where_old_and_new_can_serve_together(release, workers, changes, wanted):
    assert rolled(serving(release(workers)).deploy(release(**{"workers": workers} | changes))) == wanted


@pytest.mark.parametrize("keys", [{"workers": TWO_DECODES}, TWO_HOSTS], ids=["one host", "two hosts"])
def test_workers_with_different_weights_never_run_together(release, keys):
    host, seen = serving(release(**keys)), set()
    host.watchers = [
        lambda host: seen.add(frozenset('"--revision" "v2"' in text for _, text in host.workers()))
    ]
    host.deploy(release(**keys, args={"revision": "v2"}))
    assert seen == {frozenset({False}), frozenset(), frozenset({True})}


@pytest.mark.parametrize("down", ["", "sglrig-worker-1.service"])
@pytest.mark.parametrize("keys", [{"args": DEBUG}, {"env": {BROKEN: 1}}], ids=["sound", "broken"])
def test_a_rolling_update_and_its_rollback_always_leave_the_router_a_worker(release, keys, down):
    host, new = serving(release(TWO_WHOLE)), release(TWO_WHOLE, **keys)
    host.machines[MAIN].running.pop(down, None)

    def watch(host):
        routed = [
            one for one, text in host.workers() if one.name not in host.deregistered and BROKEN not in text
        ]
        assert routed

    host.watchers = [watch]
    if "env" in keys:
        with pytest.raises(Failed, match=r"is back \(verified\)"):
            host.deploy(new)
    else:
        assert "outage" not in said(host.deploy(new))
    assert host.serves(release(TWO_WHOLE) if "env" in keys else new)


def test_an_unchanged_worker_that_is_down_comes_up_before_the_only_one_that_serves_goes(release):
    host = serving(release(TWO_WHOLE))
    del host.machines[MAIN].running["sglrig-worker-1.service"]
    todo = host.deploy(release([TWO_WHOLE[0] | {"args": DEBUG}, TWO_WHOLE[1]]))
    order = [(type(step), *short(step.units)) for step in todo if isinstance(step, Start | Stop)]
    assert order == [(Start, "worker-1"), (Stop, "worker-0"), (Start, "worker-0")]


def test_a_dead_host_can_be_dropped_and_removed(release):
    host = serving(release(**TWO_HOSTS))
    host.dead = {"second"}
    with pytest.raises(Failed, match=r"is back \(starting, without second\)"):
        host.deploy(release(PAIR, env={BROKEN: 1}))
    host.deploy(release(PAIR))
    assert (host.serves(release(PAIR)), host.state.release) == (True, release(PAIR))
    host.remove()
    assert host.serves(None)


def test_a_deleted_runtime_is_an_outage(release):
    host = serving(release(PAIR))
    host.machines[MAIN].orphaned = {"sglrig-prefill-0.service", "sglrig-decode-0.service"}
    lines = said(host.deploy(release(PAIR)))
    assert "sglrig-decode-0.service: its runtime was deleted" in lines
    assert "This is an outage" in lines


def test_a_new_agent_rewrites_the_units_and_restarts_neither_a_worker_nor_the_router(release):
    old = release(PAIR)
    host, new = serving(old), Release.of(old.plan_for(old.deployed_from).but(agent="0123456789ab.pyz"))
    assert stopped(host.deploy(new)) == ["canary", "exporter"]
    assert host.serves(new)


def test_a_new_peer_restarts_the_workers_since_their_firewall_would_shut_it_out(release):
    third = {"role": "decode", "gpus": "0-1", "ssh": "third", "address": "10.0.0.3"}
    todo = serving(release(**TWO_HOSTS)).deploy(
        release(**TWO_HOSTS | {"workers": [*TWO_HOSTS["workers"], third]})
    )
    assert (
        "sglrig-decode-0.service: its runtime and flags stay, but these change: SGLRIG_PEERS, firewall"
        in said(todo)
    )


@pytest.fixture
def format_1(host_file):
    """A host that commit ee89367 has deployed, and today's release for its file in the same runtime."""

    def load(name):
        stored = json.loads(Path(__file__).with_name("hosts-format-1.json").read_text())[name]
        old, host = parse_state(json.dumps({"format": 1} | stored)).release, FakeHost()
        host.deploy(old)
        host.machines[MAIN].state = State(release=old).text
        flags = {"enable-cache-report": False, "uvicorn-access-log-exclude-prefixes": False}  # as it was
        plan = make_plan(host_file("sandbox", workers=stored["workers"], args=flags))
        return host, old, Release.of(in_runtime(plan, old.stack.workers[0].runtime))

    return load


@pytest.mark.parametrize("name", ["both", "pair"])
def test_an_upgrade_from_format_1_restarts_each_service_once_and_can_be_rolled_back(format_1, name):
    host, old, new = format_1(name)
    assert "sglrig-router.service: its runtime changes" in said(host.deploy(new))
    assert stopped(host.deploy(new)) == []
    host.deploy(host.state.previous)
    assert host.serves(old)


def test_a_pending_file_of_format_1_is_rolled_back(release):
    host, given = serving(release(TWO_WHOLE)), {"active": True, "links": {"/etc/a.wants/old.service": "/x"}}
    stored = {"format": 1, "mark": layout.MARK, "units": release(PAIR).units[""], "start": True}
    host.machines[MAIN].files["old.service"] = "[Service]"
    host.machines[MAIN].pending = decode(Desired, stored | {"give": {"old.service": given}})
    host.controller_is_gone()
    assert host.serves(release(PAIR))
    assert "old.service" in host.machines[MAIN].running


def test_the_first_key_is_set_before_the_start_and_another_only_after_the_smoke_test(release):
    host = FakeHost()
    host.key_digest = "first"
    assert host.deploy(release(PAIR))[0] == SetKey(MAIN, replaces=False)
    host.key_digest = "second"
    with pytest.raises(Failed):
        host.deploy(release(PAIR, env={BROKEN: 1}))
    assert host.machines[MAIN].key_digest == "first"
    assert host.deploy(release(PAIR))[-2:] == [SmokeTest(MAIN), SetKey(MAIN, replaces=True)]
    host.key_digest = ""
    assert not any(step.changes for step in host.deploy(release(PAIR)))


def test_only_what_neither_release_uses_is_deleted(release):
    old, new = release(PAIR, sglang="0.5.22"), release(PAIR)
    host = serving(old)
    unused = [str(layout.RUNTIMES / "0.5.14-cuda-0"), str(layout.FILES / "0.pyz")]
    used = [
        layout.RUNTIMES,
        layout.RUNTIMES / old.stack.workers[0].runtime,
        *(layout.FILES / name for name in new.files),
    ]
    host.machines[MAIN].stored = [*unused, *map(str, used)]
    assert host.deploy(new)[-1] == Delete(MAIN, unused)


def test_a_replaced_unit_that_is_gone_is_not_given_back(release):
    host = FakeHost()
    main = host.machines[MAIN]
    main.files["old.service"] = main.running["old.service"] = "[Service]"
    main.links[str(layout.AT_BOOT / "old.service")] = "old.service"
    host.deploy(release(PAIR, replaces=["old.service"]))
    del main.files["old.service"]
    todo = host.remove()
    assert [dataclasses.replace(step, delete=[]) for step in todo if isinstance(step, Install | Start)] == [
        Install(MAIN)
    ]
