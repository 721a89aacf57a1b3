"""Which conversation a request belongs to, and which worker a new one gets."""

import json
from collections import Counter
from random import Random

import pytest

from sglrig.agent.router.affinity import HEADER, Affinity, conversation_in
from sglrig.agent.router.envelope import fields
from tests.support.proxy import BEARER, through_the_proxy

TASK = {"role": "user", "content": "Fix the bug."}
LATER = [{"role": "assistant", "content": None, "tool_calls": []}, {"role": "user", "content": "Go on."}]


def name_of(**body):
    return conversation_in(fields(json.dumps(body)))


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "system", "content": "It is Monday."}, TASK, *LATER]},
        {
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Fix the bug.", "cache_control": {}}]}
            ]
        },
        {"system": "x-anthropic-billing-header: cch=1a2b3;", "messages": [TASK, *LATER]},
        {"input": "Fix the bug."},
        {"input": [TASK, {"type": "reasoning", "content": None}, {"role": "user", "content": "More."}]},
    ],
)
def test_a_conversation_keeps_its_name_whatever_else_changes(body):
    assert name_of(**body) == name_of(messages=[TASK]) != name_of(messages=[TASK, TASK])


@pytest.mark.parametrize("body", [{}, {"messages": 5}, {"messages": [5]}, {"messages": [{"role": "user"}]}])
def test_a_request_without_a_users_text_has_no_name(body):
    assert name_of(**body) == ""


class Router:
    """Pins each new key to a worker by chance, as smg does while the workers are idle."""

    def __init__(self, seed):
        self.affinity, self.random, self.pins, self.up = Affinity({"m": 2}), Random(seed), {}, ["a", "b"]

    def turn(self, name, response_id=None):
        conversation = self.affinity.begin("m", name)
        if self.pins.get(conversation.key) not in self.up:
            self.pins[conversation.key] = self.random.choice(self.up)
        self.affinity.note_worker(conversation, self.pins[conversation.key])
        self.affinity.end(conversation, response_id)
        return conversation.worker


@pytest.mark.parametrize("seed", range(20))
def test_conversations_that_each_begin_with_a_request_for_a_title_are_still_divided(seed):
    router, workers = Router(seed), Counter()
    for number in range(16):
        router.turn(f"title {number}")
        (worker,) = {router.turn(f"task {number}") for _ in range(3)}
        workers[worker] += 1
    assert max(workers.values()) <= 9


def test_a_worker_that_returns_gets_the_new_conversations():
    router = Router(0)
    assert {router.turn(f"old {number}") for number in range(8)} == {"a", "b"}
    router.up = ["a"]
    assert {router.turn(f"old {number}") for number in range(8)} == {"a"}
    router.up = ["a", "b"]
    assert Counter(router.turn(f"new {number // 2}") for number in range(16))["b"] >= 10


def test_a_stored_response_is_continued_on_its_worker():
    router = Router(0)
    for number in range(8):
        first = router.turn(f"task {number}", f"resp_{number}")
        assert router.turn(name_of(previous_response_id=f"resp_{number}", input="More.")) == first


def test_a_clients_own_routing_key_is_kept():
    async def use(client):
        for headers in ({}, {HEADER: "mine"}):
            await client.post("/v1/chat/completions", headers=BEARER | headers, json={"messages": [TASK]})

    _, reached = through_the_proxy(use)
    assert [one.headers[HEADER] for one in reached] == [name_of(messages=[TASK]), "mine"]
