"""Keeps the import paths of earlier releases working. Nothing else in sglrig uses them.

A module that has only moved is the same object under both names. Any other name that is gone is looked up
in `RENAMED`, in `adapters.py`, and then in the modules that `FORMER` lists.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_ON_THE_HOST = {
    "backoff": "hooks.backoff",
    "canary": "canary.run",
    "codex": "router.codex",
    "compile_jobs": "hooks.compile_jobs",
    "config_files": "jobs.config_files",
    "door": "router.proxy",
    "download": "jobs.download",
    "exporter": "canary.exporter",
    "firewall": "hooks.firewall",
    "flags": "jobs.flags",
    "link_snapshot": "jobs.link_snapshot",
    "pulse": "canary.health",
    "questions": "canary.questions",
    "ready": "hooks.ready",
    "router": "router.service",
    "host": "system",
}
MOVED = {
    **{f"sglrig_onhost.{old}": f"sglrig.agent.{new}" for old, new in _ON_THE_HOST.items()},
    **{f"sglrig.sandbox.{name}": f"sglrig_sandbox.{name}" for name in ("boot", "disk", "image", "machine")},
    **{
        f"sglrig.host.{name}": f"sglrig.preflight.{name}"
        for name in ("resources", "weights", "worker_access")
    },
    "sglrig.deploy.build": "sglrig.deploy.provision",
    "sglrig.deploy.checking": "sglrig.deploy.preflight",
    "sglrig.deploy.fleet": "sglrig.remote.fleet",
    "sglrig.deploy.journal": "sglrig.remote.journal",
    "sglrig.host.connection": "sglrig.remote.connection",
    "sglrig.host.hardening": "sglrig.hardening",
    "sglrig.host.layout": "sglrig.agent.layout",
    "sglrig.host.lease": "sglrig.remote.lease",
    "sglrig.host.preflight": "sglrig.preflight.machine",
    "sglrig.host.probe": "sglrig.agent.probe.machine",
    "sglrig.host.probe_resources": "sglrig.agent.probe.resources",
    "sglrig.host.probe_worker": "sglrig.agent.probe.worker",
    "sglrig.runtime.launch": "sglrig.launch",
    "sglrig.runtime.onhost": "sglrig.runtime.bundles",
    "sglrig.startup.stages": "sglrig.agent.hooks.stages",
    "sglrig.verify.commands": "sglrig.verification",
    "sglrig.verify.gate": "sglrig.verify.smoke_test",
}
_PACKAGES = ("sglrig.host", "sglrig.sandbox", "sglrig_onhost")
_DISSOLVED = (
    "sglrig.host.facts",
    *(
        f"sglrig.deploy.{name}"
        for name in ("change", "difference", "guard", "moving", "rolling", "rollout", "serving", "switch")
    ),
)
# Where to look for the names that a module of today, or a dissolved one, no longer has.
FORMER: dict[str, list[str]] = {
    **{name: [] for name in _DISSOLVED},
    "sglrig.agent.canary.health": [],
    "sglrig.agent.probe.machine": [],
    "sglrig.agent.router.proxy": [],
    "sglrig.plan.rules": [],
    "sglrig.preflight.machine": [],
    "sglrig.deploy.jobs": [],
    "sglrig.deploy.kernels": [],
    "sglrig.deploy.readiness": ["sglrig.agent.layout"],
    "sglrig.deploy.secrets": [],
    "sglrig.deploy.state": [],
    "sglrig.deploy.units": [],
    "sglrig.host.facts": ["sglrig.agent.probe.facts", "sglrig.preflight.survey"],
    "sglrig.launch": [],
    "sglrig.paths": ["sglrig.hints"],
    "sglrig.plan.model": ["sglrig.simulated"],
    "sglrig.startup.causes": [],
    "sglrig.verify.checks": [],
    "sglrig.verify.checks.base": ["sglrig.agent.canary.questions"],
    "sglrig.verify.checks.calls": ["sglrig.agent.canary.questions"],
    "sglrig.verify.smoke_test": [],
    "sglrig.verify.target": ["sglrig.targets"],
}


RENAMED = {
    "Door": "Proxy",
    "GATE": "SMOKE_TEST",
    "Pulse": "HealthSample",
    "helper": "agent_command",
    "onhost": "agent_command",
    "pass_gate": "smoke_test",
}


def _former_names(module: str) -> Any:
    def look_up(name: str) -> Any:
        if name in RENAMED:
            return getattr(sys.modules[module], RENAMED[name])
        for place in () if name.startswith("_") else ("sglrig.compat.adapters", *FORMER[module]):
            found = importlib.import_module(place)
            if name in getattr(found, "__all__", vars(found)):
                return getattr(found, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return look_up


class _WithFormerNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = _former_names(module.__name__)


class _Importer:
    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        if name in (*MOVED, *_PACKAGES, *_DISSOLVED):
            return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]
        spec = PathFinder.find_spec(name, path) if name in FORMER else None
        if spec and spec.origin:
            spec.loader = _WithFormerNames(name, spec.origin)
        return spec

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
        elif module.__name__ in _DISSOLVED:
            vars(module)["__getattr__"] = _former_names(module.__name__)


def install() -> None:
    sys.meta_path.insert(0, _Importer())
