"""Agents' conversations, replayed on SGLang's own prefix cache at the rehearsed pool sizes."""

import pytest

from sglrig_replay.conversations import Workload
from tests.support import replay

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("runtime")]

FITTING = [replay.ONE_WAITS, replay.TWO_WAIT, replay.ALL_SLOTS_BUSY]
# The two turns of the check `prefix cache`, at lengths around a page's.
SMOKE_TEST = {
    host: Workload(lengths, (), 0, keeps_replies=False, instructions=0, reply=1, rewritten=2)
    for host, lengths in {"kpro5": (200, 250, 330, 400), "blackwell": (800, 1000, 1100, 1270)}.items()
}
TO_V4 = Workload(waiting=(60_000,) * 4, working=(30_000,) * 8, turns=20, at_once=8)


def worst(host, keys, workloads):
    pool, shares = replay.replay(host, keys, workloads)
    return pool, [min(one) for one in shares]


@pytest.mark.parametrize(
    ("host", "keys", "workloads"),
    [
        ("kpro5", {}, FITTING),
        pytest.param("kpro5", {"profile": "qwen3.6-27b-fp8"}, FITTING, marks=pytest.mark.drill),
        pytest.param("kpro5", {"profile": "qwen3.8-27b"}, FITTING, marks=pytest.mark.drill),
        pytest.param(
            "blackwell", {"workers": [{"role": "both", "gpus": "0-3"}]}, [TO_V4], marks=pytest.mark.drill
        ),
    ],
)
def test_while_conversations_fit_each_later_turn_finds_its_prefix(host, keys, workloads):
    pool, (*shares, in_the_smoke_test) = worst(host, keys, [*workloads, SMOKE_TEST[host]])
    assert all(one.tokens < pool for one in workloads)
    assert min(shares) >= 0.95
    assert in_the_smoke_test >= 0.5


@pytest.mark.drill
def test_without_the_cap_on_states_a_waiting_conversation_loses_all():
    assert worst("kpro5", {"args": replay.UNCAPPED}, [replay.ONE_WAITS])[1] == [0]


@pytest.mark.drill
def test_the_cache_in_ram_keeps_what_the_cards_cannot():
    workloads = [replay.PAST_THE_POOL, replay.SUBAGENTS]
    assert max(worst("kpro5", {}, workloads)[1]) < 0.5
    assert min(worst("kpro5", {"args": replay.IN_RAM}, workloads)[1]) >= 0.95
