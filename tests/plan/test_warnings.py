"""Settings that a plan allows, and that are known to do harm together."""

import pytest
import yaml

from sglrig.base.paths import HOSTS
from sglrig.plan import make_plan
from sglrig.plan.warnings import plan_warnings

SEGMENTS = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64,expandable_segments:True"}
NIXL = {"disaggregation-transfer-backend": "nixl"}


@pytest.mark.parametrize(
    ("host", "args", "env", "named"),
    [
        ("blackwell", NIXL, SEGMENTS, "expandable_segments"),
        ("blackwell", NIXL, {}, None),
        ("blackwell", {}, SEGMENTS, None),
        (
            "kpro5",
            {"disable-custom-all-reduce": False},
            {"NCCL_P2P_DISABLE": "1"},
            "disable-custom-all-reduce",
        ),
        ("kpro5", {"disable-custom-all-reduce": True}, {"NCCL_P2P_DISABLE": "1"}, None),
        ("kpro5", {"enable-mixed-chunk": True}, {}, None),
    ],
)
def test_a_harmful_pair_is_named_once_and_neither_half_alone(tmp_path, host, args, env, named):
    keys, path = yaml.safe_load((HOSTS / f"{host}.yml").read_text()), tmp_path / "host.yml"
    path.write_text(
        yaml.safe_dump(keys | {"args": keys.get("args", {}) | args, "env": keys.get("env", {}) | env})
    )
    assert [named in warning for warning in plan_warnings(make_plan(str(path)))] == ([True] if named else [])


def test_a_release_without_the_cap_on_states_is_served_without_it_and_told_so(host_file):
    plan = make_plan(host_file("kpro5", sglang="0.5.14"))
    assert plan.workers[0].flag("mamba-max-states-per-path") is None
    assert ["loses its prefix" in warning for warning in plan_warnings(plan)] == [True]
