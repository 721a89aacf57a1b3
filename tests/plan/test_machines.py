"""More than one machine, and the keys that open and watch a host."""

import pytest

from sglrig.plan import make_plan
from tests.support.plans import flag, pair, refusal

FAR = {"ssh": "other", "address": "10.0.0.2"}


def test_a_worker_on_another_machine_has_that_machines_address_and_cards(host_file):
    plan = make_plan(host_file("blackwell", address="10.0.0.1", workers=pair("0-3", "0-3", **FAR)))
    assert [(flag(one, "host"), one.env["SGLANG_HOST_IP"]) for one in plan.workers] == [
        ("10.0.0.1", "10.0.0.1"),
        ("10.0.0.2", "10.0.0.2"),
    ]
    assert (flag(plan.router, "decode"), flag(plan.router, "host")) == ("http://10.0.0.2:20200", "127.0.0.1")
    assert [one.name for one in plan.on("other").services] == ["decode-0"]


def test_one_machine_stays_on_loopback_whatever_its_address(host_file):
    plan = make_plan(host_file("blackwell", address="10.0.0.1", workers=pair("0-3", "4-7", ssh="blackwell")))
    assert plan.services == make_plan("blackwell").services


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"workers": pair("0-1", "0-1", **FAR)}, "address is missing, and a worker"),
        (
            {"address": "10.0.0.1", "workers": pair("0-1", "0-1", ssh="other")},
            "workers[1].address is missing",
        ),
        ({"address": "10.0.0.2", "workers": pair("0-1", "0-1", **FAR)}, "that of another ssh target"),
        ({"address": "127.0.0.1"}, "no other machine can reach"),
        ({"router": {"expose": "everywhere"}}, "not an IPv4 address"),
        ({"canary": {"restrat": True}}, "did you mean restart?"),
        ({"monitoring": {"grafana": True}}, "no Prometheus to read"),
        ({"env": {"HF_TOKEN": "hf_secret"}}, "would show the secret"),
    ],
)
def test_a_mistake_is_named(host_file, keys, why):
    said = refusal(host_file("blackwell", **keys))
    assert why in said
    assert "hf_secret" not in said


@pytest.mark.parametrize(
    ("expose", "addresses"),
    [("Yes", ["0.0.0.0"]), ("10.0.0.1", ["10.0.0.1", "127.0.0.1"]), (False, ["127.0.0.1"])],
)
def test_only_the_proxy_is_ever_exposed_and_then_with_a_key(host_file, expose, addresses):
    router = make_plan(host_file("kpro5", router={"expose": expose})).router
    assert (router.proxy.addresses, router.proxy.needs_key) == (addresses, bool(expose))
    assert router.proxy.port == router.port
    assert router.proxy.upstream == f"http://{flag(router, 'host')}:{flag(router, 'port')}"
    assert flag(router, "host") == "127.0.0.1"
