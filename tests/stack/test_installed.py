import pytest

from sglrig.verify.checks import SMOKE_TEST
from tests.support.cli import sglrig

pytestmark = pytest.mark.drill


def test_the_demo_runs_outside_the_checkout(installed, tmp_path):
    said = sglrig("run", "demo", "--once", program=installed, cwd=tmp_path)
    assert said.count("PASS") == len(SMOKE_TEST) - 1  # no draft
    assert 'get_weather({"city": "Paris"})' in said
    assert "Only the weights are scripted" in said
