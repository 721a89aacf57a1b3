"""Host file + profile -> Plan. Every decision is made here, and nothing is contacted."""

from pathlib import Path

from sglrig.agent.flags import flag_value
from sglrig.base.errors import Refused, refuse_any
from sglrig.plan import hub
from sglrig.plan.files import Sources, read_sources, shipped_profiles
from sglrig.plan.grouping import by_model
from sglrig.plan.guards import setting_problems
from sglrig.plan.model import MAIN, HostRef, Model, Monitoring, Notifications, Plan, Worker
from sglrig.plan.ports import router_block
from sglrig.plan.rules import host_problems
from sglrig.plan.schema import MAX_PROBLEMS
from sglrig.plan.services import (
    kernels,
    model_source,
    plan_router,
    plan_workers,
    served_name,
    shared_flag,
    worker_flags,
)
from sglrig.plan.values import HUB_ID
from sglrig.runtime.archives import agent_archive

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
    workers = plan_workers(*groups)
    name, notify = sources.host_path.stem, sources.host.notify
    return Plan(
        host=name,
        file=str(sources.host_path),
        ssh=sources.host.ssh,
        card=sources.card,
        sglang=sources.sglang,
        custom=sources.custom,
        models=[_model(group, [workers[index] for index in group.workers]) for group in groups],
        router=plan_router(sources, workers, list(map(served_name, groups))),
        monitoring=_monitoring(sources),
        notifications=Notifications(
            urls=notify, heartbeat=sources.host.heartbeat, host=name if notify else ""
        ),
        agent=agent_archive().name,
        address=sources.address(MAIN),
        replaces=sources.host.replaces,
        hub_caches=list(dict.fromkeys([sources.host.hub_cache or ROOTS_HUB_CACHE, ROOTS_HUB_CACHE])),
    )


def _model(sources: Sources, workers: list[Worker]) -> Model:
    for flag in ("disaggregation-transfer-backend", "revision"):
        shared_flag(sources, flag)
    drafts = [hub.references(worker).get(hub.DRAFT) for worker in workers]
    if len(set(filter(None, drafts))) > len({hub.parts(one)[0] for one in drafts if one}):
        shared_flag(sources, hub.REVISIONS[hub.DRAFT])
    profile = sources.profile
    return Model(
        **profile.model_dump(include=Model.model_fields.keys() - {"evidence", "checkpoint", "context"}),
        name=served_name(sources),
        source=model_source(sources),
        workers=workers,
        profile=sources.profile_name,
        evidence=profile.evidence.strip(),
        assumptions=list(sources.assumptions),
        checkpoint=profile.checkpoint if model_source(sources) == profile.model else "",
        weights=[source for source in _weights(sources) if source.startswith("/")],
        downloads=[source for source in _weights(sources) if HUB_ID.fullmatch(source)],
        kernels=kernels(sources),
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


def _monitoring(sources: Sources) -> Monitoring:
    block, monitoring = router_block(sources), sources.host.monitoring
    return Monitoring(
        restart=sources.host.canary.restart,
        exporter_port=block.exporter,
        prometheus_port=block.prometheus if monitoring.prometheus else None,
        grafana_port=block.grafana if monitoring.grafana else None,
    )
