"""The defaults, the candidates and the refusals that concern a host's speed."""

import pytest

from sglrig.base.errors import Refused
from sglrig.plan import make_plan
from sglrig.plan.candidates import Configuration
from sglrig.verify.endpoint import Expected
from tests.support.cli import sglrig

TWO = [{"role": "both", "gpus": "0-1"}, {"role": "both", "gpus": "2-3"}]


@pytest.mark.parametrize(
    ("args", "admitted"),
    [
        ({}, "32"),
        ({"cuda-graph-max-bs-decode": 64}, "64"),
        ({"max-running-requests": 100}, "100"),
        ({"max-running-requests": False}, None),
    ],
)
def test_decode_admits_what_its_graphs_cover_unless_the_file_says_otherwise(host_file, args, admitted):
    _, decode = make_plan(host_file("blackwell", args=args)).workers
    assert decode.flag("max-running-requests") == admitted


def test_blackwell_tries_speculation_first_and_a_whole_transfer_for_each_turn_last():
    names = list(Configuration.read("blackwell", None).candidates)
    assert names[0] == "speculation"
    assert names.index("two workers") < names.index("NIXL transfer") < names.index("prefill and decode")
    said = sglrig("optimize", "blackwell", "--check")
    for variable in ("ENABLE_PCIE_IPC_ALLREDUCE", "OPT_DEEPGEMM_HC_PRENORM", "OPT_FP8_WO_A_GEMM"):
        assert f"+  SGLANG_{variable}: 1" in said


def test_workers_on_one_machine_divide_the_ram_for_their_caches(host_file):
    def shares(workers):
        plan = make_plan(host_file("kpro5", args={"enable-hierarchical-cache": True}, workers=workers))
        return [one.flag("hicache-host-memory-fraction") for one in plan.workers]

    assert (shares(TWO[:1]), shares(TWO)) == ([None], ["0.4", "0.4"])


def test_mixed_chunks_are_refused_where_they_corrupt_the_states(host_file):
    with pytest.raises(Refused, match="enable-mixed-chunk makes this SGLang cache recurrent states"):
        make_plan(host_file("kpro5", sglang="0.5.22", args={"enable-mixed-chunk": True}))


@pytest.mark.parametrize(("args", "is_sticky"), [({}, True), ({"policy": "round_robin"}, False)])
def test_a_policy_of_the_owners_takes_the_place_of_sticky_routing(host_file, args, is_sticky):
    plan = make_plan(host_file("kpro5", workers=TWO, router={"args": args}))
    assert (plan.router.flag("policy") == "manual") == is_sticky
    assert Expected.of(plan.models[0], plan.router).keeps_conversations == is_sticky
