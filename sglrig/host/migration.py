"""Reads a state.json of format 1. The text of its units stays as it is."""

from typing import Any

from sglrig.agent import layout
from sglrig.agent.flags import flags_in
from sglrig.plan.model import LOOPBACK, MAIN

Json = dict[str, Any]


def to_format_2(state: Json) -> Json:
    if state["format"] != 1:
        return state
    releases = {name: _release(state[name]) for name in ("release", "previous") if state.get(name)}
    return state | releases | {"format": 2}


def _release(release: Json) -> Json:
    """Format 1 had one plan for all. Each type takes its own fields from that, and ignores the others."""
    plan = release["plan"]
    *workers, router = (
        one | {"flags": flags_in(one["argv"]), "runtime": one.get("runtime") or plan["runtime"]}
        for one in plan["services"]
    )
    workers = [one | {"place": at, "base_runtime": plan["runtime"]} for at, one in enumerate(workers)]
    models = [
        part | part["model"] | {"workers": [one for one in workers if one["name"] in part["workers"]]}
        for part in plan.get("models") or [plan | {"workers": [one["name"] for one in workers]}]
    ]
    renamed = {"monitoring": plan.get("watch") or {}, "agent": plan.get("onhost", "")}
    stack = plan | renamed | {"models": models, "router": _router(router), "custom": plan.get("custom") or {}}
    units = {MAIN: release["units"], **release.get("elsewhere", {})}
    return release | {"stack": stack, "units": units, "deployed_from": plan}


def _router(router: Json) -> Json:
    routes, is_route = [], False
    for word in router["argv"]:
        if word.startswith("--"):
            is_route = word in ("--worker-urls", "--pd-disaggregation", "--prefill", "--decode")
        if is_route:
            routes.append(word)
    flags = {name: value for name, value in router["flags"].items() if f"--{name}" not in routes}
    proxy = router.get("door") or {"addresses": [LOOPBACK], "port": router["port"], "upstream": ""}
    changed = {
        "key_file": str(layout.API_KEY) if proxy.get("needs_key") else "",
        "usage_port": proxy.get("usage_port") or 0,
        "tls": [proxy["tls"]["cert"], proxy["tls"]["key"]] if proxy.get("tls") else [],
    }
    return router | {"routes": routes, "flags": flags, "proxy": proxy | changed}
