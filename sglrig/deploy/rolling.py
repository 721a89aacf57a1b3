"""Which workers can be replaced one at a time, while the others of their role serve."""

from collections.abc import Collection

from sglrig.deploy.state import Release
from sglrig.plan import Service


def rolling_order(old: Release | None, new: Release, changing: Collection[str]) -> list[Service]:
    """`changing` names the units whose text on the host is not the new release's."""
    if old is None or not _can_mix(old, new):
        return []
    was = {(one.name, one.machine, one.url): one for one in old.plan.workers}
    staying = [one for one in new.plan.workers if (one.name, one.machine, one.url) in was]

    def takes_anothers_cards(worker: Service) -> bool:
        return any(
            other.name != worker.name
            and other.machine == worker.machine
            and set(other.gpus) & set(worker.gpus)
            for other in was.values()
        )

    return [
        worker
        for worker in staying
        if worker.unit in changing
        and sum(other.role == worker.role for other in staying) > 1
        and not takes_anothers_cards(worker)
    ]


def _can_mix(old: Release, new: Release) -> bool:
    """A KV cache means something only to the same weights, and goes only between two of the same SGLang."""

    def transfer(release: Release) -> object:
        plan = release.plan
        if plan.workers[0].role == "both":
            return None
        argv = plan.workers[0].argv
        return (
            plan.sglang,
            plan.stand_in,
            plan.model.source,
            [argv[argv.index(flag) + 1] for flag in _OF_A_TRANSFER if flag in argv],
        )

    return old.plan.model.name == new.plan.model.name and transfer(old) == transfer(new)


_OF_A_TRANSFER = (
    "--disaggregation-transfer-backend",
    "--kv-cache-dtype",
    "--page-size",
    "--speculative-algorithm",
)
