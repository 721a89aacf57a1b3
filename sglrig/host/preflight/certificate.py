"""Tries the TLS certificate as the router will, inside its unit's sandbox, and its key as a worker could."""

from sglrig.agent import layout
from sglrig.agent.probe import worker as probe
from sglrig.agent.probe.facts import Facts
from sglrig.base.errors import Problem
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.plan.model import Plan
from sglrig.plan.units import hardening

_NO_GROUP = "65534"
_UNREADABLE = ("Permission denied", "No such file or directory")


def certificate_problems(connection: Connection, plan: Plan, facts: Facts, user: str) -> list[Problem]:
    """Until the router's user exists, root takes its place. A deploy asks again once it does.

    A file may have either service's group, since the router's start gives it to the router's.
    """
    if not (tls := plan.router.proxy.tls):
        return []
    has = {layout.USER: facts.system.has_user, layout.ROUTER_USER: facts.system.has_router_user}
    groups = f"SupplementaryGroups={' '.join(group for group, exists in has.items() if exists)}"
    agent = _as(connection, user if has[user] else "root", groups)
    if fault := agent.call(probe.certificate_fault, *tls):
        hint = f"put both outside /tmp and /root, for its group: `install -m 640 -g {user} FROM TO`"
        return [
            Problem(f"the router cannot use router.tls: {fault}", hint if fault.endswith(_UNREADABLE) else "")
        ]
    is_apart = user == layout.ROUTER_USER and facts.system.has_user
    return readable_key_problems(connection, plan, _NO_GROUP) if is_apart else []


def readable_key_problems(connection: Connection, plan: Plan, group: str) -> list[Problem]:
    """Tries the certificate's key as a worker that is in that group."""
    if not (tls := plan.router.proxy.tls):
        return []
    if _as(connection, layout.USER, f"Group={group}").call(probe.unreadable_files, [tls[1]]):
        return []
    hint = f"run `chown root:{layout.ROUTER_USER}` and `chmod 640` on it, and have each renewal do so too"
    return [Problem(f"the workers can read {tls[1]}, the key of router.tls", hint)]


def _as(connection: Connection, user: str, groups: str) -> Agent:
    def launcher(arguments: list[str]) -> list[str]:
        words = [connection.python, "-I", "-B", *arguments]
        return hardening.systemd_run(words, user, {}, [*hardening.DIRECTIVES, groups], "--pipe")

    return Agent(connection, launcher=launcher)
