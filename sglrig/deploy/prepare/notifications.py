"""Tries the owner's new URLs from the host, before any service is touched."""

from sglrig.agent.canary.incidents import Notice
from sglrig.agent.canary.outbox import Delivery, deliver, place_of
from sglrig.agent.messages import Step
from sglrig.base.console import step
from sglrig.base.errors import Failed, Problem
from sglrig.deploy.prepare.provision import Provision
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.host.state import Release
from sglrig.plan.model import MAIN, Notifications, Plan
from sglrig.plan.units.rendering import notifier_command


def trial_of_the_urls(connection: Connection, plan: Plan, serving: Release | None) -> list[Step]:
    """Returns the step that tries them, if `notify` or `heartbeat` differs from the serving release's."""
    new, old = plan.notifications, serving.stack.notifications if serving else Notifications()
    if (new.urls, new.heartbeat) == (old.urls, old.heartbeat) or not (new.urls or new.heartbeat):
        return []
    body = f"sglrig will tell you here when something on {plan.host} breaks, and when that is over."
    notice = Notice(f"{plan.host}: a test message", body, "info")
    deliveries = {place_of(new.urls, url): Delivery(url, [notice]) for url in new.urls}
    deliveries |= {"heartbeat": Delivery(new.heartbeat, [])} if new.heartbeat else {}

    def send() -> None:
        with step(f"Send a test message to {', '.join(deliveries)}"):
            delivered = Agent(connection).call(deliver, notifier_command(plan), list(deliveries.values()))
            hint = f"no service was touched. Correct it in {plan.file}, or let {plan.ssh} reach it"
            failed = {name: one.fault for name, one in zip(deliveries, delivered, strict=True) if one.fault}
            if failed:
                raise Failed.of(
                    [Problem(f"the test of {name} failed: {why}", hint) for name, why in failed.items()]
                )

    return [Provision(MAIN, "send a test message to", list(deliveries), send)]
