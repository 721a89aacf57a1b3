"""`keys add`, `keys rotate`, `keys set` and `keys revoke`."""

import datetime
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sglrig.agent import keys as on_host
from sglrig.agent.probe.deployment import digest_of_key
from sglrig.agent.router.keys import ANONYMOUS, OWNER
from sglrig.base import hints
from sglrig.base.console import note, say, warn
from sglrig.base.durations import as_shown, moment_in, seconds_in
from sglrig.base.errors import Refused
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connections import Connections
from sglrig.host.state import deployed_plan
from sglrig.plan.model import HostRef, Plan
from sglrig.plan.values import suggestion

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_NONE = ("none", "never")


def add(ref: HostRef, name: str, limit: int | None = None, expires: str | None = None) -> None:
    """Prints the new key, and nothing else, on stdout. The host gets only its digest."""
    if not _NAME.fullmatch(name):
        raise Refused(f"{name!r} cannot name a key", "use up to 64 letters, digits and the signs _ . @ + -")
    if name in (OWNER.name, ANONYMOUS.name):
        raise Refused(f"{name} stands for the requests that have no named key", "choose another name")
    key, end = _new_key(), _expiry(expires)
    stored = on_host.NamedKey(digest_of_key(key), limit, datetime.date.today().isoformat(), end)
    with _host(ref, ends_a_key=bool(end)) as (agent, live):
        if not live.router.proxy.usage_port:
            raise Refused(f"the release on {ref.ssh} has no named keys", hints.command("deploy", ref.file))
        if not agent.call(on_host.add_key, name, stored):
            raise Refused(
                f"{ref.ssh} has a key named {name}", "`keys rotate` replaces it, and `keys set` changes it"
            )
    say(key)
    note(f"The key {name} works now{f', until {as_shown(end)}' if end else ''}. It is shown only this once.")
    if not live.exposed:
        warn("router.expose is not set, so a request without a key is served too")


def rotate(ref: HostRef, name: str, overlap: str) -> None:
    if (seconds := seconds_in(overlap)) is None:
        raise Refused(f"--overlap is {overlap!r}, which is not a span of time", "write it as in 24h, 7d or 0")
    key = _new_key()
    with _host(ref, ends_a_key=bool(seconds)) as (agent, _):
        old = agent.call(on_host.key_file).keys.get(name)
        if old and old.expires and old.expires <= time.time():
            raise Refused(
                f"the key {name} expired on {as_shown(old.expires)}",
                "first give it a new end with `keys set --expires`",
            )
        if not agent.call(on_host.rotate_key, name, digest_of_key(key), seconds):
            raise _unknown(agent, ref, name)
    say(key)
    until = min(time.time() + seconds, (old and old.expires) or float("inf"))
    fate = f"works until {as_shown(until)}" if seconds else "opens nothing from now on"
    note(f"The new key {name} works now, and is shown only this once. The old one {fate}.")


def change(ref: HostRef, name: str, limit: str | None, expires: str | None) -> None:
    changes = {} if expires is None else {"expires": _expiry(expires)}
    if limit is not None:
        if not re.fullmatch(r"[1-9][0-9]{0,5}|none", typed := limit.strip().lower()):
            raise Refused(f"--limit is {limit!r}", "give a number of requests from 1 up, or none")
        changes["limit"] = None if typed in _NONE else int(typed)
    if not changes:
        raise Refused("there is nothing to change", "give --limit, --expires or both")
    with _host(ref, ends_a_key=bool(changes.get("expires"))) as (agent, _):
        if not agent.call(on_host.change_key, name, changes):
            raise _unknown(agent, ref, name)
        key = agent.call(on_host.key_file).keys[name]
    has = f"a limit of {key.limit}" if key.limit else "no limit"
    say(
        f"The key {name} has {has}, and "
        f"{f'works until {as_shown(key.expires)}' if key.expires else 'never expires'}."
    )


def revoke(ref: HostRef, name: str) -> None:
    with _host(ref) as (agent, _):
        if not agent.call(on_host.revoke_key, name):
            raise _unknown(agent, ref, name)
    say(f"The key {name} opens nothing from now on. Its answers in flight will finish.")


@contextmanager
def _host(ref: HostRef, ends_a_key: bool = False) -> Iterator[tuple[Agent, Plan]]:
    with Connections(ref) as connections:
        live = deployed_plan(connections)
        if ends_a_key and not live.router.proxy.retention:
            raise Refused(
                f"the release on {ref.ssh} takes no key that has an end", hints.command("deploy", ref.file)
            )
        yield Agent(connections.main), live


def _new_key() -> str:
    return f"sglrig-{secrets.token_urlsafe(32)}"


def _expiry(typed: str | None) -> float | None:
    if typed is None or typed.strip().lower() in _NONE:
        return None
    if (end := moment_in(typed, "--expires", ahead=True)) <= time.time():
        raise Refused(f"--expires is {typed!r}, which is not in the future", "to end a key now, revoke it")
    return end


def _unknown(agent: Agent, ref: HostRef, name: str) -> Refused:
    known = agent.call(on_host.key_file).keys
    hint = suggestion(name, known) if known else "it has none"
    if name == OWNER.name:
        hint = "to replace the host's own key, deploy with another one in SGLRIG_API_KEY"
    return Refused(f"{ref.ssh} has no named key {name!r}", hint)
