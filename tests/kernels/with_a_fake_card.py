"""Runs in the runtime, with the card faked: prints the table and the build that one process would use.

Usage: `tuner` and a tuning job's words, `rank` and those of `sglang serve`, or `compiler` and a rehearsal's.
"""

import hashlib
import json
import multiprocessing
import os
import sys
from types import SimpleNamespace

from sglrig.agent.rehearsal.card import FakeCard

CARDS = os.environ["CUDA_VISIBLE_DEVICES"]
if CARDS and "compiler" not in sys.argv:  # a rehearsal fakes its own
    FakeCard("RTX PRO 6000", 120, 97_000).install()
    os.environ["CUDA_VISIBLE_DEVICES"] = CARDS


def say(table=None, heads=None):
    found = {"path": str(table.path), "key": table.key, "heads": heads} if table else {}
    print(json.dumps(found | {"build": flashinfers_build() if CARDS else None}), flush=True)
    os._exit(0)


def flashinfers_build():
    """Returns where its attention is built, and how. Any difference makes a process build it again."""
    from flashinfer.jit.mla import gen_sparse_mla_sm120_module

    module = gen_sparse_mla_sm120_module()
    module.write_ninja()
    return [str(module.ninja_path), hashlib.sha256(module.ninja_path.read_bytes()).hexdigest()]


def compiler(words):
    from sglrig.agent import rehearsal

    rehearsal.precompile.build = lambda *_: say()
    rehearsal.main(*words, "compile")


def tuner(words):
    from sglrig_kernels import __main__, tune

    heads = []
    __main__._runner = lambda _: SimpleNamespace(workloads=None, lost={}, close=lambda: None)
    tune.contests = lambda _, counts, *__: heads.extend(counts)
    tune.tune = lambda table, *_: say(table, *heads)
    sys.argv[1:] = words[2:]
    __main__.main()


def server(flags):
    """Does what `sglang serve` does before it starts a rank."""
    from sglang.srt.entrypoints import engine
    from sglang.srt.plugins import load_plugins
    from sglang.srt.server_args import PortArgs, prepare_server_args

    load_plugins()
    arguments = prepare_server_args(flags)
    arguments.resolve_once()
    engine._set_envs_and_config(arguments)
    process = multiprocessing.get_context("spawn").Process(
        target=rank, args=(arguments, PortArgs.init_new(arguments))
    )
    process.start()
    process.join()


def rank(arguments, ports):
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.managers import scheduler
    from sglang.srt.runtime_context import get_parallel
    from sglang.srt.utils import set_cuda_arch

    from sglrig_kernels.table import Table, own_key

    heads = ModelConfig.from_server_args(arguments).num_attention_heads

    def load_the_model(*_):
        set_cuda_arch()
        say(Table(own_key(os.environ["SGLRIG_KERNELS"])), heads // get_parallel().attn_tp_size)

    scheduler.Scheduler = load_the_model
    scheduler.run_scheduler_process(arguments, ports, 0, 0, 0, None, None)


if __name__ == "__main__":
    {"tuner": tuner, "rank": server, "compiler": compiler}[sys.argv[1]](sys.argv[2:])
