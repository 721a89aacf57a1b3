import pytest

from sglrig.deploy.run import started
from sglrig.plan import make_plan
from tests.support.stack import client

pytestmark = pytest.mark.drill

QUESTIONS = ("What is the capital of France?", "Write two sentences about the sea.")


def answers(host):
    plan = make_plan(host)
    with started(plan), client(plan.url) as router:
        replies = [
            router.chat.completions.create(
                model="smollm2",
                messages=[{"role": "user", "content": question}],
                temperature=0,
                max_tokens=32,
            )
            for question in QUESTIONS
        ]
    return [reply.choices[0].message.content for reply in replies]


def test_prefill_and_decode_write_what_one_server_writes(host_file):
    through_pd = answers("smollm2")
    assert "Paris" in through_pd[0]
    assert through_pd == answers(host_file("smollm2", workers=[{"role": "both"}]))
