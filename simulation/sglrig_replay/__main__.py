"""Takes a rehearsal's request and a list of workloads, and prints the pools' sizes and the hits as JSON."""

import json
import sys

from sglrig.agent.rehearsal import MARK, settings
from sglrig.agent.rehearsal.card import FakeCard
from sglrig.agent.system import Json
from sglrig_replay.conversations import Workload, hit_shares

_FREE_RAM = 128 * 2**30


def main(request: str, workloads: str) -> None:
    asked = json.loads(request)
    card, result = FakeCard(**asked["card"]), Json(refusals=[])
    card.install()  # before anything imports SGLang
    server_args, config, _ = settings.resolve(asked["argv"][2:], result)
    from sglrig.agent.rehearsal.budget import size_pools
    from sglrig_replay.memory import CudaIsCpu, fake_the_host
    from sglrig_replay.scheduler import ReplayScheduler

    runner, shares = size_pools(server_args, config, card, result), []
    fake_the_host(_FREE_RAM)
    with CudaIsCpu():
        scheduler = ReplayScheduler(runner)
        for seed, keys in enumerate(json.loads(workloads)):
            scheduler.empty()
            shares.append(hit_shares(Workload(**keys), scheduler.serve, seed))
    print(f"\n{MARK}{json.dumps({'kv_tokens': runner.max_total_num_tokens, 'shares': shares})}")


main(*sys.argv[1:])
