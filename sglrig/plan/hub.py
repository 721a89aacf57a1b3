"""Pins each model that is named by hub id to one commit, which every worker of a release then loads.

A reference is a hub id, followed by @ and its revision unless that is `main`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from sglrig.agent import layout
from sglrig.plan.model import Plan, Worker
from sglrig.plan.values import HUB_ID

MODEL, TOKENIZER, DRAFT = "model-path", "tokenizer-path", "speculative-draft-model-path"
REVISIONS = {MODEL: "revision", DRAFT: "speculative-draft-model-revision"}
_COMMIT = re.compile(r"[0-9a-f]{40}")


def references(worker: Worker) -> dict[str, str]:
    """Returns the reference for each of a worker's flags that names a hub id."""
    sources = {flag: worker.flag(flag) or "" for flag in (MODEL, TOKENIZER, DRAFT)}
    revisions = {flag: _revision(worker, flag) for flag in REVISIONS}
    found = {}
    for flag, source in sources.items():
        revision = revisions.get(flag) or (revisions[MODEL] if source == sources[MODEL] else None)
        if HUB_ID.fullmatch(source):
            found[flag] = source if revision in (None, "main") else f"{source}@{revision}"
    return found


def _revision(worker: Worker, flag: str) -> str | None:
    # --speculative-draft-model begins both of the draft's flags, and stands for its path.
    revision = worker.flag(REVISIONS[flag])
    return None if revision == worker.flag(flag) else revision


def parts(reference: str) -> tuple[str, str]:
    """Returns the hub id and the revision."""
    model, _, revision = reference.partition("@")
    return model, revision or "main"


def wanted(plan: Plan, workers: Sequence[Worker]) -> dict[str, str]:
    """Returns the commit of each of these workers' references, or its revision while it is not pinned."""
    named = sorted({one for worker in workers for one in references(worker).values()})
    return {one: plan.commits.get(one, parts(one)[1]) for one in named}


def unpinned(plan: Plan) -> list[str]:
    return [reference for reference in wanted(plan, plan.workers) if reference not in plan.commits]


def pinned(plan: Plan, known: Mapping[str, str], cache: str = "") -> Plan:
    """Returns the plan with the commits that it has, that its file names, or that are known."""
    asked = wanted(plan, plan.workers)
    commits = {one: known[one] for one in asked if one in known}
    commits |= {one: revision for one, revision in asked.items() if _COMMIT.fullmatch(revision)}

    def with_snapshots(worker: Worker) -> Worker:
        own_cache = cache or hub_cache(plan.on(worker.machine).workers)
        own = {flag: one for flag, one in references(worker).items() if one in commits}
        folders = {flag: f"{folder_of(own_cache, one)}/snapshots/{commits[one]}" for flag, one in own.items()}
        return worker.but(snapshots=folders)

    return plan.but(commits=commits).with_workers(with_snapshots)


def from_snapshots(worker: Worker) -> Worker:
    """Returns the worker with folders for hub ids. Not all of SGLang's loaders would follow a revision."""
    if worker.snapshots and not worker.flag("served-model-name"):
        worker = worker.but(flags=worker.flags | {"served-model-name": worker.model_name})
    return worker.with_values(worker.snapshots)


def moves(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Says which of the commits are new."""
    were = {parts(one)[0]: commit for one, commit in before.items()}
    return [
        f"{model} moves from commit {were[model]} to {commit}"
        if model in were
        else f"{model} is pinned to commit {commit}"
        for model, commit in ((parts(one)[0], commit) for one, commit in after.items())
        if (model, commit) not in [(parts(one)[0], was) for one, was in before.items()]
    ]


def folder_of(cache: str, reference: str) -> str:
    return f"{cache}/models--{parts(reference)[0].replace('/', '--')}"


def hub_cache(workers: Sequence[Worker]) -> str:
    """Returns the cache into which one machine's workers download."""
    env = workers[0].env if workers else {}
    home = env.get("HF_HOME") or PurePosixPath(
        env.get("XDG_CACHE_HOME") or layout.HOME / ".cache", "huggingface"
    )
    return env.get("HF_HUB_CACHE") or f"{home}/hub"
