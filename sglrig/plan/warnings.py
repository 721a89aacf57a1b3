"""What a plan allows, and its owner is unlikely to want."""

import re
from collections.abc import Iterator
from pathlib import Path

from sglrig.agent.flags import flag_value
from sglrig.plan.guards import has_recurrent_states
from sglrig.plan.model import Plan, Worker
from sglrig.plan.ports import EPHEMERAL
from sglrig.runtime.custom import is_older

_LAST_EPHEMERAL = 60999


def plan_warnings(plan: Plan) -> Iterator[str]:
    if EPHEMERAL <= (port := plan.router.port) <= _LAST_EPHEMERAL:
        yield (
            f"{plan.file}: router.port {port} is one that Linux hands to outgoing connections, so the router "
            f"may fail to bind it. Use one below {EPHEMERAL}, or list it in net.ipv4.ip_local_reserved_ports"
        )
    pairs = (warning for worker in plan.workers for warning in _harmful_pairs(worker))
    yield from (f"{plan.file}: {warning}" for warning in dict.fromkeys(pairs))
    if is_older(plan.sglang, "0.5.22") and any(has_recurrent_states(one.flags) for one in plan.workers):
        yield (
            f"{plan.file}: with SGLang {plan.sglang}, a waiting conversation soon loses its prefix, "
            "and a cache in RAM is reported to get no hits. Use 0.5.22 or newer"
        )
    if plan.card.sm and any(map(plan.takes_ampere_route, plan.workers)):
        yield (
            f"{plan.file}: DeepSeek-V4 takes sglrig's Ampere route here, which has not yet run on any card. "
            "A deploy tests it on yours before it downloads the weights"
        )
    for source in sorted({one for model in plan.models for one in model.downloads}):
        if any((beside / source[:255]).is_dir() for beside in (Path(plan.file).parent, Path())):
            yield f"{plan.file}: {taken_for_a_hub_id(source)}"


def _harmful_pairs(worker: Worker) -> Iterator[str]:
    def is_on(flag: str) -> bool:
        return bool(flag_value(worker.flags, flag))

    uses_nixl = worker.role != "both" and worker.flag("disaggregation-transfer-backend") == "nixl"
    for name in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF") if uses_nixl else ():
        if re.search(r"expandable_segments\s*:\s*true", worker.env.get(name, ""), re.IGNORECASE):
            yield f"expandable_segments in {name} is reported to slow NIXL to 0.3 GB/s: remove it"
    if (
        worker.env.get("NCCL_P2P_DISABLE") == "1"
        and len(worker.gpus) > 1
        and not is_on("disable-custom-all-reduce")
    ):
        yield (
            "NCCL_P2P_DISABLE leaves SGLang's own all-reduce on peer-to-peer, where it can still hang: "
            "set disable-custom-all-reduce: true too"
        )


def taken_for_a_hub_id(source: str) -> str:
    return f"{source} is taken for a hub id. If it is a folder, give its full path on the host, from /"
