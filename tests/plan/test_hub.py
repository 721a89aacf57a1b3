"""A release pins the commit of each model."""

import re

import pytest

from sglrig.agent.flags import flag_value, flags_in
from sglrig.host.state import Release, State
from sglrig.plan import hub, make_plan
from tests.support.plans import TWO_HOSTS

MODEL, DRAFT = "nvidia/DeepSeek-V4-Flash-NVFP4", "a/draft"
OLD, NEW = "1" * 40, "2" * 40
CACHE = "/var/lib/sglrig/.cache/huggingface/hub"


def loaded(plan, flag):
    release = Release.of(plan)

    def command(worker):
        return release.text_of(worker).partition("\nExecStart=")[2].partition("\nExec")[0]

    return {flag_value(flags_in(re.findall(r'"(.*?)"', command(worker))), flag) for worker in plan.workers}


def test_every_machine_loads_one_commit_under_the_same_name(host_file):
    plan = hub.pinned(make_plan(host_file("blackwell", **TWO_HOSTS)), {MODEL: OLD})
    assert loaded(plan, "model-path") == {f"{CACHE}/models--nvidia--DeepSeek-V4-Flash-NVFP4/snapshots/{OLD}"}
    assert loaded(plan, "served-model-name") == {plan.models[0].name}


def test_the_name_stays_the_hub_id_without_a_served_name(host_file):
    plan = hub.pinned(make_plan(host_file("blackwell", args={"served-model-name": False})), {MODEL: OLD})
    assert loaded(plan, "served-model-name") == {MODEL}


@pytest.mark.parametrize(
    ("args", "wanted"),
    [
        ({"speculative-draft-model": DRAFT}, {DRAFT: "main", MODEL: "main"}),
        (
            {"speculative-draft-model-path": DRAFT, "speculative-draft-model-revision": "v2"},
            {f"{DRAFT}@v2": "v2", MODEL: "main"},
        ),
        (
            {"speculative-draft-model-revision": "mtp", "revis": "v1"},
            {f"{MODEL}@mtp": "mtp", f"{MODEL}@v1": "v1"},
        ),
    ],
)
def test_the_draft_has_a_revision_of_its_own(host_file, args, wanted):
    plan = make_plan(host_file("blackwell", args=args))
    assert hub.wanted(plan, plan.workers) == wanted
    plan = hub.pinned(plan, dict(zip(wanted, (NEW, OLD), strict=True)))
    (draft,), (model,) = loaded(plan, hub.DRAFT), loaded(plan, hub.MODEL)
    assert (draft[-40:], model[-40:]) == (NEW, OLD)


def test_the_next_deploy_keeps_the_commit_until_the_file_names_another(host_file):
    state = State(release=Release.of(hub.pinned(make_plan(host_file("blackwell")), {MODEL: OLD})))
    assert Release.of(state.completing(make_plan(host_file("blackwell")))).id == state.release.id
    moved = state.completing(make_plan(host_file("blackwell", args={"revision": NEW})))
    assert hub.moves(state.commits, moved.commits) == [f"{MODEL} moves from commit {OLD} to {NEW}"]
