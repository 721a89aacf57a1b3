"""A Plan, for a person or a script to read."""

import shlex
from typing import Any

from sglrig.base.console import table
from sglrig.base.durations import span
from sglrig.plan.model import Model, Plan, Service
from sglrig.plan.simulations import STAND_IN
from sglrig.runtime.recipe import lock_file


def as_document(plan: Plan) -> dict[str, Any]:
    """Returns what `plan --json` prints. Each service stands once, with its command."""
    services, told = [one.model_dump() | {"argv": one.argv} for one in plan.services], plan.notifications
    document: dict[str, Any] = plan.model_dump(exclude={"router"}) | {"services": services}
    document["notifications"] |= {"urls": list(map(_scheme, told.urls)), "heartbeat": _scheme(told.heartbeat)}
    for model in document["models"]:
        model["workers"] = [worker["name"] for worker in model["workers"]]
    return document


def describe(plan: Plan) -> str:
    proxy, custom, device = plan.router.proxy, plan.custom, plan.card.device
    runtimes = ", ".join(dict.fromkeys(one.runtime for one in plan.workers))
    listens_on = ", ".join(f"{address}:{proxy.port}" for address in proxy.addresses)
    no_lock = f"none is shipped for {device}, so a deploy makes one on this machine"
    rows = [
        ("host", f"{plan.host} (ssh: {plan.ssh}, card: {plan.card.name})"),
        *(row for model in plan.models for row in _model(plan, model)),
        ("runtime", f"SGLang {plan.sglang}, patched ({runtimes})"),
        ("source", custom.source),
        *(("patch", patch.path) for patch in custom.patches),
        *(("package", package) for package in custom.packages),
        ("lock", not lock_file(plan.sglang, device) and no_lock),
        ("url", f"{plan.client_url}/v1"),
        ("workers", plan.stand_in and STAND_IN),
        ("proxy", f"{listens_on}, {'with' if plan.exposed else 'without'} an API key"),
        *(("origin", origin) for origin in proxy.origins),
        *(("media", f"from {host}") for host in proxy.media_hosts),
        ("cache", proxy.share_cache and "shared by all keys"),
        ("tls", ", with the key ".join(proxy.tls)),
        (
            "text",
            proxy.retention
            and proxy.retention.text_seconds
            and f"kept for {span(proxy.retention.text_seconds)}",
        ),
        ("notify", ", ".join(map(_scheme, plan.notifications.urls))),
        ("heartbeat", _scheme(plan.notifications.heartbeat)),
        ("replaces", " ".join(plan.replaces)),
    ]
    return "\n\n".join([table(row for row in rows if row[1]), *map(_service, plan.services)])


def _scheme(url: str) -> str:
    """Returns what may be shown of a URL that is a secret."""
    return url and f"{url.partition(':')[0]}://..."


def _model(plan: Plan, model: Model) -> list[tuple[str, object]]:
    workers = f", on {', '.join(one.name for one in model.workers)}" if plan.models[1:] else ""
    return [
        ("model", f"{model.name}, from {model.source}{workers}"),
        ("profile", model.profile),
        ("evidence", model.evidence),
        *(("assumed", assumption) for assumption in model.assumptions),
        ("kernels", model.kernels),
    ]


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
