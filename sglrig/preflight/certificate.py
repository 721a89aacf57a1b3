"""Tries the TLS certificate as the router will: as its user, and inside its unit's sandbox."""

from sglrig import hardening
from sglrig.agent import layout
from sglrig.agent.probe import worker as probe
from sglrig.agent.probe.facts import Facts
from sglrig.errors import Problem
from sglrig.plan import Plan
from sglrig.remote.agent import Agent
from sglrig.remote.connection import Connection

_UNREADABLE = ("Permission denied", "No such file or directory")


def certificate_problems(connection: Connection, plan: Plan, facts: Facts) -> list[Problem]:
    """Until the service user exists, root takes its place. A deploy asks again once it does."""
    if not (plan.router.proxy and (tls := plan.router.proxy.tls)):
        return []
    user = layout.USER if facts.system.has_user else "root"

    def launcher(arguments: list[str]) -> list[str]:
        words = ["env", "python3", "-I", "-B", *arguments]
        return hardening.systemd_run(words, user, {}, hardening.DIRECTIVES, "--pipe")

    if not (fault := Agent(connection, launcher=launcher).call(probe.certificate_fault, tls.cert, tls.key)):
        return []
    hint = (
        f"put both outside /tmp and /root, readable by the group: `install -m 640 -g {layout.USER} FROM TO`"
    )
    return [
        Problem(f"the router cannot use router.tls: {fault}", hint if fault.endswith(_UNREADABLE) else "")
    ]
