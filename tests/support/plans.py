import pytest

from sglrig.errors import Refused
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
