"""An exposed host with TLS and named keys, as a client on another machine meets it."""

import json
from pathlib import Path

import pytest

from tests.support.cli import sglrig
from tests.support.drills import from_within, restarted_since, runs, status
from tests.support.lab import ADDRESSES, new_host
from tests.support.running import certificate
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

KEY, PORT = "a-key-for-the-drills-0123", 31000
TLS = {"cert": "/etc/tls/cert.pem", "key": "/etc/tls/key.pem"}
# Opens some long streams, keeps them all open, and prints the status of each.
ASK = """
import http.client as http, json, ssl, sys
where, trusted, key, count = sys.argv[1:]
said = [{"role": "user", "content": "word " * (1 if count == "1" else 4000)}]
body = json.dumps({"model": "demo", "stream": count != "1", "max_tokens": 20000, "messages": said})
answers = []
for _ in range(int(count)):
    context = ssl.create_default_context(cafile=trusted) if trusted else None
    connection = http.HTTPSConnection(where, context=context) if trusted else http.HTTPConnection(where)
    try:
        connection.request("POST", "/v1/chat/completions", body, {"Authorization": "Bearer " + key})
    except ssl.SSLCertVerificationError:
        sys.exit(print('"not trusted"'))
    answers.append(connection.getresponse())
print([answer.status for answer in answers])
"""


def install(host, pair):
    for source, path in zip(pair, TLS.values(), strict=True):
        host.sh(f"install -D -m 640 -g sglrig-router /dev/stdin {path}", Path(source).read_text())


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"), ADDRESSES["a"])


@pytest.fixture(scope="module")
def host(network, pair):
    keys = {"router": {"port": PORT, "expose": True, "tls": TLS}, "workers": [{"role": "both"}]}
    with new_host("sharing", network["a"], **keys) as host, pytest.MonkeyPatch.context() as patched:
        patched.setenv("SGLRIG_API_KEY", KEY)
        assert "the router cannot use router.tls" in sglrig("deploy", host.file, expect=2)
        install(host, pair)
        sglrig("deploy", host.file)
        yield host


@pytest.fixture
def ask(host, network, pair):
    before = runs(host)
    yield lambda key, count=1, trusted=pair[0]: from_within(
        network["outside"], ASK, f"{ADDRESSES['a']}:{PORT}", trusted, key, str(count)
    )
    assert restarted_since(host, before) == []


def add(host, *words):
    return next(word for word in sglrig("keys", "add", host.file, *words).split() if "sglrig-" in word)


def row(rows, name):
    return next(one for one in rows["keys"] if one["name"] == name)


def test_a_client_outside_must_use_tls(host, ask):
    assert (ask(KEY), ask(KEY, trusted="")) == ([200], [400])
    assert "https://" in sglrig("client", host.file, "codex")


def test_a_named_key_works_at_once_and_until_it_is_revoked(host, ask):
    key = add(host, "laptop")
    assert ask(key) == [200]
    assert (
        host.sh("grep -rlsF -f - /etc /opt/sglrig/secrets /var/lib/sglrig/services /var/log || true", key)
        == ""
    )
    assert "has a key named laptop" in sglrig("keys", "add", host.file, "laptop", expect=2)
    sglrig("keys", "revoke", host.file, "laptop")
    assert (ask(key), ask(KEY)) == ([401], [200])
    used = row(status(host), "laptop")
    assert (used["revoked"], used["requests"], used["output_tokens"] > 0) == (True, 1, True)


def test_a_request_past_its_keys_limit_gets_a_429(host, ask):
    key = add(host, "ci", "--limit=2")
    assert ask(key, 3) == [200, 200, 429]
    eventually(lambda: ask(key) == [200])  # the streams' client has hung up


def test_a_renewed_certificate_needs_no_restart(host, ask, pair, tmp_path):
    renewed = certificate(tmp_path, ADDRESSES["a"])
    install(host, renewed)
    assert (ask(KEY), ask(KEY, trusted=renewed[0])) == ("not trusted", [200])
    install(host, pair)


def test_the_counts_outlive_the_router(host):
    before = json.loads(sglrig("keys", "list", host.file, "--json"))
    host.sh("systemctl restart sglrig-router")
    assert row(json.loads(sglrig("keys", "list", host.file, "--json")), "ci") == row(before, "ci")
    assert row(before, "ci")["limited"] >= 1


def test_the_workers_cannot_read_the_tls_key_and_one_that_they_could_is_named(host):
    assert "Permission denied" in host.sh(f"runuser -u sglrig -- cat {TLS['key']} 2>&1 || true")
    host.sh(f"chmod 644 {TLS['key']}")
    try:
        assert "the workers can read" in sglrig("preflight", host.file, expect=2)
        assert "the workers can read" in sglrig("status", host.file, expect=1)
    finally:
        host.sh(f"chmod 640 {TLS['key']}")


def test_counts_that_cannot_be_read_are_kept_and_named(host):
    file = "/var/lib/sglrig/services/router/usage.json"
    host.sh(
        f"systemctl stop sglrig-router.socket && printf damaged > {file} && systemctl start sglrig-router"
    )
    assert "usage is not being saved" in str(status(host)["problems"])
    assert host.sh(f"systemctl restart sglrig-router && cat {file} && rm {file}") == "damaged"
    eventually(lambda: status(host)["ok"])
