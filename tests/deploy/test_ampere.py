"""DeepSeek-V4 on the cards for which SGLang has no kernels."""

from types import SimpleNamespace

import pytest

from sglrig.agent.probe.facts import Cached, Facts
from sglrig.base.errors import Refused
from sglrig.deploy.kernel_tests import ampere_trial
from sglrig.deploy.prepare.provision import provisioning
from sglrig.plan import make_plan
from sglrig.plan.warnings import plan_warnings
from tests.support.cli import sglrig


@pytest.fixture
def v4(host_file):
    def write(card="rtx-a6000", gpus="0-7", **keys):
        keys = {
            "profile": "deepseek-v4-flash",
            "workers": [{"role": "both", "gpus": gpus}],
            "args": {},
        } | keys
        return host_file("kpro5", card=card, **keys)

    return write


@pytest.mark.parametrize(
    ("card", "gpus", "env"),
    [
        ("rtx-a6000", "0-7", {}),
        ("a100-80gb", "0-3", {}),
        ("rtx-6000-ada", "0-7", {}),
        ("h100", "0-3", {"SGLRIG_KERNELS_AMPERE": 1}),
    ],
)
def test_it_gets_our_kernels_and_marlin_and_is_said_to_be_unproven(v4, card, gpus, env):
    plan = make_plan(v4(card, gpus, env=env))
    (worker,) = plan.workers
    assert (plan.takes_ampere_route(worker), bool(worker.tuning)) == (True, True)
    assert (worker.env["SGLRIG_KERNELS"], worker.flag("moe-runner-backend")) == ("auto", "marlin")
    assert "not yet run on any card" in "".join(plan_warnings(plan))


@pytest.mark.parametrize("card", ["h100", "rtx-pro-6000"])
def test_other_cards_keep_their_own_flags(v4, card):
    plan = make_plan(v4(card, "0-3"))
    assert not plan.takes_ampere_route(plan.workers[0])
    assert (plan.workers[0].flag("moe-runner-backend"), list(plan_warnings(plan))) == ("flashinfer_mxfp4", [])


def test_plan_claims_no_speed(v4):
    assert "its speed is unknown" in " ".join(sglrig("plan", v4()).split())


def test_an_own_profiles_flags_win_over_its_parents_for_ampere(v4, tmp_path):
    (tmp_path / "own.yml").write_text("extends: deepseek-v4-flash\nargs: {chunked-prefill-size: 2048}\n")
    (worker,) = make_plan(v4(profile="own.yml")).workers
    assert (worker.flag("chunked-prefill-size"), worker.flag("moe-runner-backend")) == ("2048", "marlin")


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"gpus": "0-1"}, "needs 149 GiB for weights, and its 2 x rtx-a6000 has 96 GiB"),
        ({"profile": "deepseek-v4-flash-nvfp4"}, "needs sm_100 or newer"),
        ({"kernels": "stock"}, "SGLang has none for DeepSeek-V4 on Ampere"),
        ({"sglang": "0.5.14"}, "older than 0.5.22"),
        ({"args": {"context-length": 1048576, "chunked-prefill-size": 8192}}, "would die on a long prompt"),
    ],
)
def test_what_cannot_serve_is_refused(v4, keys, why):
    with pytest.raises(Refused, match=why):
        make_plan(v4(**keys))


def test_a_deploy_tries_the_route_after_the_build_and_before_the_download(v4):
    plan, facts = make_plan(v4()), Facts(downloaded={"deepseek-ai/DeepSeek-V4-Flash": Cached(False, 0, [])})
    nothing_there = {"": SimpleNamespace(run=lambda _: SimpleNamespace(returncode=1))}
    todo = provisioning(nothing_there, plan.on(""), facts, ampere_trial(nothing_there, plan, ""))
    assert [step.verb for step in todo][-3:] == ["build", "test", "download"]
