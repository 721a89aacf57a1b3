"""Host file + profile -> Plan. Every decision is made here, and nothing is contacted."""

from pathlib import Path

from sglrig.base.errors import Refused, refuse_any
from sglrig.plan import hub
from sglrig.plan.files import Sources, read_ref, read_sources, shipped_profiles
from sglrig.plan.grouping import by_model
from sglrig.plan.guards import setting_problems
from sglrig.plan.model import MAIN, SOURCES, HostRef, Model, Plan, Served, Service, Watch
from sglrig.plan.ports import router_block
from sglrig.plan.rules import host_problems
from sglrig.plan.schema import MAX_PROBLEMS
from sglrig.plan.services import (
    flag_value,
    kernels,
    model_source,
    plan_services,
    served_name,
    shared_flag,
    worker_flags,
)
from sglrig.plan.values import HUB_ID
from sglrig.runtime.archives import bundle_name
from sglrig.runtime.recipe import runtime_id

__all__ = ["HostRef", "Plan", "Service", "make_plan", "plan_if_it_can", "read_ref", "shipped_efforts"]

ROOTS_HUB_CACHE = "/root/.cache/huggingface/hub"
_WEIGHT_FLAGS = ("tokenizer-path", "speculative-draft-model-path", "speculative-draft-model")


def make_plan(host: str, ssh: str | None = None) -> Plan:
    """Plans a host. `host` is a shipped host's name or a host file's path; `ssh` overrides the file's."""
    return plan_of(read_sources(host, ssh))


def plan_if_it_can(host: HostRef) -> Plan | None:
    """Plans the host's file, for a command that can do without."""
    try:
        return make_plan(str(Path(host.file).absolute()), host.ssh)
    except Refused:
        return None


def plan_of(sources: Sources) -> Plan:
    groups = by_model(sources)
    problems = [*host_problems(*groups), *(one for group in groups for one in setting_problems(group))]
    refuse_any(list(dict.fromkeys(problems))[:MAX_PROBLEMS])
    services = plan_services(*groups)
    models = [_served(group, services) for group in groups]
    own = {name: value for name, value in models[0] if name != "workers"}
    own |= {key: sorted({name for one in models for name in getattr(one, key)}) for key in SOURCES}
    return Plan(
        **own,
        models=models if len(models) > 1 else [],
        host=sources.host_path.stem,
        file=str(sources.host_path),
        ssh=sources.host.ssh,
        card=sources.card,
        sglang=sources.sglang,
        runtime=runtime_id(sources.sglang, sources.card.device, sources.custom),
        services=services,
        replaces=sources.host.replaces,
        onhost=bundle_name(),
        address=sources.address(MAIN),
        watch=_watch(sources),
        hub_caches=list(dict.fromkeys([sources.host.hub_cache or ROOTS_HUB_CACHE, ROOTS_HUB_CACHE])),
        custom=sources.custom,
    )


def _served(sources: Sources, services: list[Service]) -> Served:
    for flag in ("disaggregation-transfer-backend", "revision"):
        shared_flag(sources, flag)
    drafts = [hub.references(services[index]).get(hub.DRAFT) for index in sources.workers]
    if len(set(filter(None, drafts))) > len({hub.parts(one)[0] for one in drafts if one}):
        shared_flag(sources, hub.REVISIONS[hub.DRAFT])
    return Served(
        workers=[services[index].name for index in sources.workers],
        profile=sources.profile_name,
        evidence=sources.profile.evidence.strip(),
        model=_model(sources),
        weights=[source for source in _weights(sources) if source.startswith("/")],
        kernels=kernels(sources),
        weights_gb=sources.profile.weights_gb,
        downloads=[source for source in _weights(sources) if HUB_ID.fullmatch(source)],
        checkpoint=sources.profile.checkpoint if model_source(sources) == sources.profile.model else "",
        assumptions=list(sources.assumptions),
    )


def _model(sources: Sources) -> Model:
    profile = sources.profile
    return Model(
        name=served_name(sources),
        source=model_source(sources),
        thinks=profile.thinks,
        calls_tools=profile.calls_tools,
        thinking_switch=profile.thinking_switch,
        keeps_reasoning=profile.keeps_reasoning,
        keeps_calls=profile.keeps_calls,
        trained=profile.trained,
        sparse_mla=profile.sparse_mla,
        scripted=profile.scripted,
        efforts=profile.efforts,
        context=_context(sources),
    )


def _context(sources: Sources) -> int | None:
    limits = [
        flag_value(worker_flags(sources, worker), flag)
        for worker in sources.workers.values()
        for flag in ("context-length", "max-total-tokens")
    ]
    numbers = [str(limit) for limit in (sources.profile.context, *limits)]
    return min((int(number) for number in numbers if number.isdecimal()), default=None)


def shipped_efforts(model: str) -> list[str]:
    """Returns the tiers of the shipped profile that serves a model of this name, if there is one."""
    for profile in shipped_profiles():
        if model.lower() in (profile.model.lower(), profile.args.get("served-model-name")):
            return profile.efforts
    return []


def _weights(sources: Sources) -> list[str]:
    named = [
        worker_flags(sources, worker).get(flag)
        for worker in sources.workers.values()
        for flag in _WEIGHT_FLAGS
    ]
    return sorted({source for source in (model_source(sources), *named) if isinstance(source, str)})


def _watch(sources: Sources) -> Watch:
    block, monitoring = router_block(sources), sources.host.monitoring
    return Watch(
        restart=sources.host.canary.restart,
        exporter_port=block.exporter,
        prometheus_port=block.prometheus if monitoring.prometheus else None,
        grafana_port=block.grafana if monitoring.grafana else None,
    )
