"""A Plan, for a person to read."""

import shlex

from sglrig.base import simulated
from sglrig.plan.model import Plan, Service
from sglrig.runtime.recipe import lock_file


def describe(plan: Plan) -> str:
    lines = [
        f"host      {plan.host} (ssh: {plan.ssh}, card: {plan.card.name})",
        *(line for part in plan.by_model() for line in _model(part)),
        f"runtime   SGLang {plan.sglang}, patched ({plan.runtime})",
        *_runtime(plan),
        f"url       {plan.client_url}/v1",
    ]
    if not simulated.runs_sglang(plan):
        lines.append(f"workers   {simulated.STAND_IN}")
    if proxy := plan.router.proxy:
        where = ", ".join(proxy.listens_on)
        lines.append(f"proxy     {where}, {'with' if proxy.needs_key else 'without'} an API key")
        lines += [f"origin    {origin}" for origin in proxy.origins]
        lines += [f"media     from {host}" for host in proxy.media_hosts]
        lines += ["cache     shared by all keys"] * proxy.share_cache
        if proxy.tls:
            lines.append(f"tls       {proxy.tls.cert}, with the key {proxy.tls.key}")
    if plan.replaces:
        lines.append(f"replaces  {' '.join(plan.replaces)}")
    return "\n\n".join(["\n".join(lines), *map(_service, plan.services)])


def _model(plan: Plan) -> list[str]:
    workers = f", on {', '.join(one.name for one in plan.workers)}" * bool(plan.models)
    return [
        f"model     {plan.model.name}, from {plan.model.source}{workers}",
        f"profile   {plan.profile}",
        f"evidence  {plan.evidence}",
        *(f"assumed   {assumption}" for assumption in plan.assumptions),
        f"kernels   {plan.kernels}",
    ]


def _runtime(plan: Plan) -> list[str]:
    lines = []
    if custom := plan.custom:
        lines += [f"source    {custom.source}"] if custom.source else []
        lines += [f"patch     {patch.path}" for patch in custom.patches]
        lines += [f"package   {package}" for package in custom.packages]
    if not lock_file(plan.sglang, plan.card.device):
        lines.append(
            f"lock      none is shipped for {plan.card.device}, so a deploy makes one on this machine"
        )
    return lines


def _service(service: Service) -> str:
    cards = f", gpus {','.join(map(str, service.gpus))}" if service.gpus else ""
    machine = f", on {service.machine}" if service.machine else ""
    lines = [f"{service.name}: port {service.port}{cards}{machine}"]
    lines += [f"  {name}={shlex.quote(value)}" for name, value in service.env.items()]
    lines.append(" ")
    for word in service.argv:
        if word.startswith("--"):
            lines.append("   ")
        lines[-1] += f" {shlex.quote(word)}"
    return "\n".join(lines)
