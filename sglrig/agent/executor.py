"""Carries out a list of steps. Every change to a host goes through here, from the controller or not."""

from collections.abc import Iterable
from typing import Protocol

from sglrig.agent.layout import MAIN
from sglrig.agent.messages import Desired, Goal, Step
from sglrig.agent.probe.facts import Facts
from sglrig.agent.steps import steps


class Host(Protocol):
    """One machine or several, by name."""

    def observe(self, others: list[str]) -> dict[str, Facts]:
        """Returns what each machine has. `others` are units of the main machine that are not sglrig's."""

    def apply(self, step: Step) -> None: ...


def execute(host: Host, todo: Iterable[Step]) -> None:
    for step in todo:
        host.apply(step)


def converge(host: Host, goal: Goal) -> None:
    """Brings the host to the goal, from whatever state it is in."""
    main = goal.machines[MAIN]
    execute(host, steps(host.observe([*main.take, *main.give]), goal))


def roll_back(host: Host, pending: Desired) -> None:
    """Restores one machine by itself. It cannot see the others, so it neither rolls nor verifies."""
    converge(host, Goal({MAIN: pending}))
