"""Judges the weights on a host: whether each shard is whole, and what is still to download."""

from collections import Counter
from collections.abc import Iterable, Iterator

from sglrig.agent import layout
from sglrig.agent.probe import resources as probe
from sglrig.agent.probe.facts import Cached, Facts
from sglrig.base.errors import Problem, tail
from sglrig.host.remote.agent import Questions, question
from sglrig.plan import hub
from sglrig.plan.model import Machine


def questions(machine: Machine) -> Questions:
    cache, mounts = hub.hub_cache(machine.workers), str(layout.MOUNTS)
    downloaded = question(
        probe.downloaded, cache, hub.wanted(machine.plan, machine.workers), machine.plan.hub_caches, mounts
    )
    return (
        question(probe.broken_shards, machine.weights)
        | question(probe.fingerprints, machine.weights)
        | downloaded
    )


def cached_commits(machines: Iterable[Facts]) -> dict[str, str]:
    """Returns the commit of each model that a machine has whole. The first machine that has one decides."""
    found: dict[str, str] = {}
    for facts in machines:
        found = {model: one.commit for model, one in facts.downloaded.items() if one.commit} | found
    return found


def absent(facts: Facts) -> list[str]:
    """Returns the models that must be downloaded."""
    return [model for model, cached in facts.downloaded.items() if not (cached.complete or cached.elsewhere)]


def to_link(facts: Facts) -> dict[str, Cached]:
    """Returns the models that another cache on the host holds, and the workers' own does not lead to yet."""
    return {model: one for model, one in facts.downloaded.items() if one.elsewhere and not one.complete}


def problems(facts: Facts) -> Iterator[Problem]:
    for folder, faults in facts.broken_shards.items():
        if faults:
            yield Problem(f"the weights in {folder} are not whole", "copy these files again", _some(faults))
    for model, cached in facts.downloaded.items():
        if cached.faults:
            yield Problem(
                f"the downloaded weights of {model} are not whole",
                "delete these files, what they link to, and the model's .sglrig-complete-*, and deploy again",
                _some(cached.faults),
            )


def differences(machines: Iterable[Facts]) -> Iterator[Problem]:
    """Names each folder that does not hold the same weights on every machine that loads it."""
    seen = {pair for facts in machines for pair in facts.fingerprints.items()}
    for folder, versions in sorted(Counter(folder for folder, _ in seen).items()):
        if versions > 1:
            yield Problem(
                f"the machines have different weights in {folder}", "copy one's folder to the others"
            )


def warnings(facts: Facts) -> Iterator[str]:
    for model in absent(facts):
        if private := facts.downloaded[model].private:
            yield (
                f"{model} will be downloaded again, since only its owner can read {private}. "
                "`chmod -R a+rX` on that cache's hub folder would save the download"
            )


def _some(faults: list[str]) -> str:
    return tail("\n".join([*faults[:8], f"and {len(faults) - 8} more"] if faults[8:] else faults))
