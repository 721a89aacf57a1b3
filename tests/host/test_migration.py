"""Files of format 1, as sglrig wrote them on a sandbox host.

Commit a9e8010 deployed box.yml over a release of ee89367, which gave state.json. Its next deploy was killed,
which left pending.json.
"""

import json
from pathlib import Path

import pytest

from sglrig.agent import layout
from sglrig.agent.layout import MAIN
from sglrig.agent.probe import deployment
from sglrig.agent.unit_facts import facts_of
from sglrig.host.state import Release, parse_state
from sglrig.plan import make_plan
from tests.support.fake_host import FakeHost

FILES = Path(__file__).with_name("format-1")
STATE = (FILES / "state.json").read_text()


@pytest.mark.parametrize(
    ("file", "which"),
    [("state.json", "release"), ("state.json", "previous"), ("state-before-the-canary.json", "release")],
)
def test_a_release_opens_whole(file, which):
    text = (FILES / file).read_text()
    was, state = json.loads(text)[which], parse_state(text)
    release, plan = getattr(state, which), was["plan"]
    assert (json.loads(state.text)["format"], parse_state(state.text)) == (2, state)
    assert (release.id, release.units, release.files) == (
        was["id"],
        {MAIN: was["units"]},
        was.get("files", []),
    )
    assert release.deployed_from.model_dump() == {name: plan[name] for name in ("host", "file", "ssh")}
    assert [
        (one.name, sorted(one.argv), one.env, one.port, one.runtime) for one in release.stack.services
    ] == [
        (one["name"], sorted(one["argv"]), one["env"], one["port"], one.get("runtime") or plan["runtime"])
        for one in plan["services"]
    ]
    assert release.stack.stand_in == any(one.get("stand_in") for one in plan["services"])


@pytest.fixture
def new(tmp_path):
    """Today's release for box.yml, after the changelog's step for a router that is exposed without TLS."""
    (file := tmp_path / "box.yml").write_text(
        (FILES / "box.yml").read_text().replace("expose", "tls: false, expose")
    )
    return Release.of(make_plan(str(file)))


def test_it_says_what_its_host_file_says_today(new):
    def gist(stack):
        models = [(one.name, one.source, [worker.name for worker in one.workers]) for one in stack.models]
        return models, stack.url, stack.exposed, stack.monitoring.ports, stack.router.proxy.usage_port

    assert gist(parse_state(STATE).release.stack) == gist(new.stack)


def test_its_units_name_their_workers():
    state = parse_state(STATE)
    for release in state.releases:
        for one in release.stack.workers:
            facts = facts_of(release.text_of(one))
            assert (facts.worker.url, facts.worker.role, facts.model) == (one.url, one.role, one.model_name)
        assert facts_of(release.text_of(release.stack.router)).router_url == release.stack.router.url


@pytest.fixture
def host():
    host = FakeHost()
    host.deploy(parse_state(STATE).release)
    host.machines[MAIN].state = STATE
    return host


def test_the_host_returns_to_either_old_release(host, new):
    old, twin = host.state, host.copy()
    twin.deploy(old.previous)
    assert twin.serves(old.previous)
    host.deploy(new)
    assert (host.serves(new), host.state.previous) == (True, old.release)
    host.deploy(host.state.previous)
    assert (host.serves(old.release), host.state.previous) == (True, new)


@pytest.mark.parametrize("by_a_deploy", [False, True])
def test_a_pending_rollback_is_finished(host, new, monkeypatch, by_a_deploy):
    old, main = host.state, host.machines[MAIN]
    host.deploy(new)
    monkeypatch.setattr(layout, "PENDING", FILES / "pending.json")
    main.pending = deployment.pending()
    if by_a_deploy:
        host.deploy(new)
        assert (host.serves(new), host.state.previous) == (True, old.release)
    else:
        host.controller_is_gone()
        assert (host.serves(old.release), main.state) == (True, STATE)
