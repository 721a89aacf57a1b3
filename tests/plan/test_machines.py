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
        ({"router": {"expose": True}}, "would travel as plain text"),
        ({"router": {"expose": True, "tls": None}}, "would travel as plain text"),
        ({"router": {"expose": True, "tls": True}}, "router.tls must be a mapping"),
        ({"router": {"origins": ["*"]}}, "not a page's origin"),
        ({"router": {"origins": "https://a.example/chat"}}, "not a page's origin"),
        ({"router": {"media_hosts": ["*.example.com"]}}, "which is not a host"),
        ({"workers": pair("0-3", "4-7", args={"revision": "v2"})}, "args.revision differs"),
        ({"args": {"ssl-keyfile-password": "hf_secret"}}, "holds a secret"),
        ({"args": {"otlp-traces-endpoint": "https://hf_secret@otel.example"}}, "holds a secret"),
        ({"args": {"model-loader-extra-config": {"access_key": "hf_secret"}}}, "holds a secret"),
        ({"router": {"args": {"redis-url": "redis://:hf_secret@db"}}}, "holds a secret"),
        (
            {"packages": [f"a @ https://{'hf_secret' * 3}@example.com/a-1-py3-none-any.whl"]},
            "or a token in its URL",
        ),
        ({"canary": {"restrat": True}}, "did you mean restart?"),
        ({"monitoring": {"grafana": True}}, "no Prometheus to read"),
        ({"env": {"HF_TOKEN": "hf_secret"}}, "would hand that secret"),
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
    router = make_plan(host_file("kpro5", router={"expose": expose, "tls": False})).router
    assert (router.proxy.addresses, bool(router.proxy.key_file)) == (addresses, bool(expose))
    assert router.proxy.port == router.port
    assert router.proxy.upstream == f"http://{flag(router, 'host')}:{flag(router, 'port')}"
    assert flag(router, "host") == "127.0.0.1"


def test_pages_and_media_hosts_are_taken_as_people_type_them(host_file):
    router = {
        "origins": "HTTPS://Chat.Example:443/, http://localhost:3000",
        "media_hosts": "https://Img.example/",
    }
    proxy = make_plan(host_file("kpro5", router=router)).router.proxy
    assert proxy.origins == ["https://chat.example", "http://localhost:3000"]
    assert proxy.media_hosts == ["img.example"]


def test_a_flag_that_only_sounds_secret_is_taken(host_file):
    args = {
        "bucket-time-to-first-token": ["0.1", "1"],
        "json-model-override-args": {"eos_token": "<|im_end|>"},
    }
    assert "--bucket-time-to-first-token" in make_plan(host_file("kpro5", args=args)).workers[0].argv
