"""Which workers a deploy replaces one at a time."""

import pytest

from sglrig.deploy.rolling import rolling_order
from sglrig.deploy.state import Release
from sglrig.plan import make_plan

TWO_DECODES = [
    {"role": role, "gpus": gpus} for role, gpus in (("prefill", "0-1"), ("decode", "2-3"), ("decode", "4-5"))
]
SWAPPED = [TWO_DECODES[0], TWO_DECODES[2], TWO_DECODES[1]]
TWO_WHOLE = [{"role": "both", "gpus": "0-1"}, {"role": "both", "gpus": "2-3"}]


@pytest.mark.parametrize(
    ("workers", "changes", "rolled"),
    [
        (TWO_DECODES, {"args": {"log-level": "debug"}}, ["decode-0", "decode-1"]),
        (TWO_DECODES, {"router": {"port": 30005}}, []),
        (TWO_DECODES, {"workers": SWAPPED}, []),
        (TWO_DECODES, {"workers": TWO_DECODES[:2], "args": {"log-level": "debug"}}, []),
        (TWO_DECODES, {"sglang": "0.5.22"}, []),
        (TWO_DECODES, {"args": {"kv-cache-dtype": "fp8_e5m2"}}, []),
        (TWO_WHOLE, {"sglang": "0.5.22"}, ["worker-0", "worker-1"]),
        (TWO_WHOLE, {"args": {"served-model-name": "other"}}, []),
    ],
)
def test_workers_roll_only_where_old_and_new_can_serve_together(host_file, workers, changes, rolled):
    old, new = (
        Release.of(make_plan(host_file("blackwell", **{"workers": workers} | keys))) for keys in ({}, changes)
    )
    changing = [name for name, text in new.units.items() if old.units.get(name) != text]
    assert [worker.name for worker in rolling_order(old, new, changing)] == rolled
