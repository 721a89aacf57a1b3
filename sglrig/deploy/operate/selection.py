"""Turns the name that a user gives to some services into their units."""

from sglrig.agent import layout
from sglrig.base.errors import Refused
from sglrig.plan.model import Plan
from sglrig.plan.values import suggestion

_ON_EACH_MACHINE = ("canary", "rollback", *layout.MONITORS)


def units_named(plan: Plan, wanted: str | None) -> dict[str, list[str]]:
    """Returns, by machine, the units of a service, of a role or of a model. None names them all."""
    names = {one.name: [one.machine] for one in plan.services}
    names |= {name: list(plan.addresses) for name in _ON_EACH_MACHINE}
    of_the_model = [one.name for model in plan.models if model.name == wanted for one in model.workers]
    asked = "router" if wanted == "proxy" else wanted
    chosen = [name for name in names if asked in (None, name, name.partition("-")[0])]
    found: dict[str, list[str]] = {}
    for name in chosen or of_the_model:
        for machine in names[name]:
            found.setdefault(machine, []).append(f"sglrig-{name}.service")
    if not found:
        raise Refused(f"{plan.ssh} has no service {wanted!r}", suggestion(str(wanted), names))
    return found
