"""One point of the agent workload: writes its sessions, replays them, and reads the workers' counters."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from sglrig.base.errors import Failed
from sglrig.measure.bench.agent.results import AgentPoint, Round
from sglrig.measure.bench.agent.workload import Writer
from sglrig.measure.server import VERIFY_HINT, ask, client_runtime, run_script
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.exchange import PATHS
from sglrig.verify.key import excerpt
from sglrig.verify.server import Server
from sglrig.verify.settings import listed_workers
from sglrig.verify.transport import Flood

_REPLAY = Path(__file__).with_name("replay.py")
_WARM_UP_TURNS = 2
_TOKENS, _STEPS = "sglang:generation_tokens_total", "sglang:spec_verify_calls_total"


def measure(endpoint: Endpoint, writer: Writer, sessions: int, rounds: int, seconds: float) -> AgentPoint:
    """Runs a short round to warm the server up, and then the rounds that count."""
    workload, title = writer.workload, f"{sessions} session{'s' if sessions > 1 else ''}"
    job = {
        "url": endpoint.address.from_here + PATHS["chat"],
        "model": endpoint.model_name,
        "output_tokens": workload.output_tokens,
        "rounds": [writer.round(sessions, turns) for turns in (_WARM_UP_TURNS, *[workload.turns] * rounds)],
    }
    before = ask(endpoint, lambda one: _counters(one, endpoint))
    done = run_script(endpoint, f"Measure {title}", client_runtime(), _REPLAY, job, seconds)
    if errors := [turns[0]["error"] for turns in done[-1]["sessions"] if "error" in turns[0]]:
        raise Failed(f"a request failed in {len(errors)} of {title}", VERIFY_HINT, excerpt(errors[0], 400))
    counted = ask(endpoint, lambda one: _counters(one, endpoint)) - before
    accept_length = counted[_TOKENS] / counted[_STEPS] if counted[_STEPS] else None
    try:
        return AgentPoint.of([Round.model_validate(one) for one in done[1:]], workload, accept_length)
    except ValidationError:
        raise Failed(f"an answer's usage at {title} has no count of its tokens", VERIFY_HINT) from None


async def _counters(server: Server, endpoint: Endpoint) -> Counter[str]:
    """Adds up the counters of the workers that verify drafts. A prefill worker is not one of them."""
    total: Counter[str] = Counter()
    for address in endpoint.workers or await listed_workers(server) or [server.address]:
        own: Counter[str] = Counter()
        with suppress(httpx2.HTTPError, Flood, ValueError, OverflowError):
            answer = await server.http.get(f"{address.from_here}/metrics", timeout=30)
            for family in text_string_to_metric_families(answer.text):
                for sample in (one for one in family.samples if one.name in (_TOKENS, _STEPS)):
                    own[sample.name] += int(sample.value)
        if own[_STEPS]:
            total += own
    return total
