"""Divides a host's workers among the models that they serve."""

from dataclasses import replace

from sglrig.base.errors import Refused
from sglrig.plan.files import Sources, with_model
from sglrig.plan.services import model_source, served_name


def by_model(sources: Sources) -> list[Sources]:
    """Returns each model's profile and workers, in the file's order. Clients tell models apart by name."""
    typed: dict[tuple[object, ...], list[int]] = {}
    for index, worker in enumerate(sources.host.workers):
        own_name = worker.args.get("served-model-name") if worker.names_a_model else None
        typed.setdefault((worker.profile, worker.model, str(own_name)), []).append(index)
    groups: dict[str, Sources] = {}
    for indices in typed.values():
        worker = sources.host.workers[indices[0]]
        own = sources
        if worker.names_a_model and (worker.profile or worker.model != model_source(sources)):
            own = with_model(sources.host, sources.host_path, worker, f"workers[{indices[0]}].")
        own = replace(own, indices=tuple(indices))
        name = served_name(own)
        first = groups.get(name, own)
        if (first.profile, model_source(first)) != (own.profile, model_source(own)):
            raise Refused(
                f"{sources.host_path}: workers[{indices[0]}] serves another model or profile than "
                f"workers[{min(first.workers)}], under the same name {name!r}",
                "give one of them a name of its own, as in `args: {served-model-name: NAME}`",
            )
        groups[name] = replace(first, indices=tuple(sorted({*first.workers, *indices})))
    return list(groups.values())
