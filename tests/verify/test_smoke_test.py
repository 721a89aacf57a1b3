"""The smoke test, against servers that look healthy and are wrong."""

import pytest

from sglrig.errors import Failed
from sglrig.verify.checks import SMOKE_TEST
from sglrig.verify.smoke_test import smoke_test
from sglrig.verify.target import Address, Target
from tests.support.mock_server import mock_server


def test_no_check_in_the_smoke_test_depends_on_a_rate():
    assert [check.name for check in SMOKE_TEST if check.sampled] == []


@pytest.mark.parametrize("fault", [None, "declines"])
def test_a_sound_server_passes_even_if_its_model_prefers_words(fault, capsys):
    with mock_server(fault) as server:
        smoke_test(Target(Address(server.url)))
    assert capsys.readouterr().out.count("PASS") == len(SMOKE_TEST)


@pytest.mark.parametrize(
    ("fault", "symptom", "cause"),
    [
        ("empty engine", "the answer is empty", "the engine or the weights"),
        ("off by default", "the reply has no reasoning", "thinking is never turned on"),
        ("leaks", "holds the marker </think>", "the reasoning parser"),
        ("never closes", "only repeats a thought", "without closing its thought"),
        ("no tool parser", "holds the marker ｜DSML｜", "the tool call parser"),
        ("drops tools", "no longer with tools", "does not act on"),
        ("drops effort", "prompt tokens: low", "drops the effort"),
    ],
)
def test_a_silent_fault_fails_the_smoke_test_with_its_cause(fault, symptom, cause):
    with mock_server(fault) as server, pytest.raises(Failed) as caught:
        smoke_test(Target(Address(server.url)))
    failed, diagnosis, *_ = caught.value.problems
    assert symptom in failed.evidence
    assert cause in diagnosis.message
    assert "curl " in diagnosis.help
