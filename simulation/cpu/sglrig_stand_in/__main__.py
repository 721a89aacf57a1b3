"""Takes SGLang's flags, starts slowly, and drains on SIGTERM."""

import argparse
import asyncio
import importlib
import logging
import os
import signal
import sys
import time
from pathlib import Path

from aiohttp import web
from huggingface_hub import hf_hub_download

import sglrig_worker
from sglrig_stand_in.transfer import PATIENCE
from sglrig_stand_in.worker import Worker

LOAD_SECONDS = 6  # long enough to see a unit that is not ready yet


def _flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("model-path", "served-model-name", "host", "disaggregation-mode"):
        parser.add_argument(f"--{name}")
    for name in ("port", "disaggregation-bootstrap-port", "max-running-requests"):
        parser.add_argument(f"--{name}", type=int)
    parser.set_defaults(max_running_requests=64)
    return parser.parse_known_args()[0]


def _load(source: str) -> None:
    """Dies where SGLang would: on a model class or on weights that it cannot find."""
    importlib.import_module(os.environ["SGLANG_EXTERNAL_MODEL_PACKAGE"])
    config = Path(source, "config.json") if Path(source).is_dir() else hf_hub_download(source, "config.json")
    Path(config).read_bytes()
    time.sleep(LOAD_SECONDS)


async def _serve(flags: argparse.Namespace) -> int:
    worker = Worker(flags)
    steps = asyncio.create_task(worker.scheduler.run())
    runner = web.AppRunner(worker.app, access_log=None, handler_cancellation=True, shutdown_timeout=PATIENCE)
    await runner.setup()
    if worker.role:
        await worker.transfer.listen(flags.disaggregation_bootstrap_port)
    await web.TCPSite(runner, flags.host, flags.port, backlog=1024).start()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    steps.add_done_callback(lambda _: stop.set())
    await stop.wait()
    if died := steps.done():
        logging.error("The scheduler has died")
    else:
        logging.info("Draining %d requests", worker.scheduler.running)
        await runner.cleanup()
    await worker.transfer.close()
    return int(died)


if __name__ == "__main__":
    sglrig_worker.install(is_main=True)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.info("This is sglrig's stand-in, and not SGLang")
    asked = _flags()
    _load(asked.model_path)
    sys.exit(asyncio.run(_serve(asked)))
