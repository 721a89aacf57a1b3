import pytest

from sglrig.base.errors import Refused
from sglrig.plan import make_plan


def refusal(host, ssh=None):
    with pytest.raises(Refused) as caught:
        make_plan(str(host), ssh)
    assert all(problem.help for problem in caught.value.problems)
    return str(caught.value)


def flag(service, name):
    """The word after a flag."""
    return service.argv[service.argv.index(f"--{name}") + 1]


def pair(prefill, decode, **decode_keys):
    return [{"role": "prefill", "gpus": prefill}, {"role": "decode", "gpus": decode, **decode_keys}]


PAIR = pair("0-1", "2-3")
TWO_DECODES = [*PAIR, {"role": "decode", "gpus": "4-5"}]
TWO_WHOLE = [{"role": "both", "gpus": "0-1"}, {"role": "both", "gpus": "2-3"}]
TWO_HOSTS = {"workers": pair("0-1", "0-1", ssh="second", address="10.0.0.2"), "address": "10.0.0.1"}
QWEN = {"role": "both", "gpus": [7], "profile": "qwen3.6-27b-fp8"}
TWO_MODELS = [*PAIR, QWEN]


def in_runtime(plan, runtime, base=None):
    """The same plan, with its workers in another runtime."""
    return plan.with_workers(lambda worker: worker.but(runtime=runtime, base_runtime=base or runtime))
