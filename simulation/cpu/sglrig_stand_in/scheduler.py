"""Steps that a child process takes, so that it can freeze or be busy while the HTTP server still answers."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sglrig_stand_in import metrics

STEP_SECONDS = 0.015
TOKENS_IN_A_STEP = 5
IDLE_SECONDS = 0.5
_TOKENS_IN_A_SECOND = 10_000  # a prefill's cost is quadratic, as attention's is


class Scheduler:
    def __init__(self, slots: int) -> None:
        self.last_step, self.prefilled, self.decoded = time.time(), 0, 0
        self.running = self.waiting = 0
        self._slots, self._work = asyncio.Semaphore(slots), 0.0
        self._wanted, self._stepped = asyncio.Event(), asyncio.Event()
        metrics.RUNNING.set_function(lambda: self.running)
        metrics.WAITING.set_function(lambda: self.waiting)
        metrics.USAGE.set_function(lambda: self.running / slots)

    async def run(self) -> None:
        """Returns when the child has died."""
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(sys.executable, "-m", __name__, stdin=pipe, stdout=pipe)
        assert child.stdin
        assert child.stdout
        while True:
            idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._wanted.set)
            await self._wanted.wait()
            idle.cancel()
            self._wanted.clear()
            work, stepped, self._work, self._stepped = self._work, self._stepped, 0, asyncio.Event()
            child.stdin.write(f"{work}\n".encode())
            if not await child.stdout.readline():
                return
            self.last_step = time.time()
            stepped.set()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        self.waiting += 1
        try:
            await self._slots.acquire()
        finally:
            self.waiting -= 1
        self.running += 1
        try:
            yield
        finally:
            self.running -= 1
            self._slots.release()

    async def prefill(self, tokens: int) -> None:
        self._work += (tokens / _TOKENS_IN_A_SECOND) ** 2
        await self._step()
        self.prefilled += tokens
        metrics.TOKENS.labels("prefill_compute").inc(tokens)

    async def decode(self, tokens: int) -> None:
        for done in range(0, tokens, TOKENS_IN_A_STEP):
            with metrics.BETWEEN_TOKENS.time():
                await self._step()
            self.decoded += 1
            metrics.TOKENS.labels("decode").inc(min(TOKENS_IN_A_STEP, tokens - done))

    async def _step(self) -> None:
        self._wanted.set()
        await self._stepped.wait()


def _take_steps() -> None:
    for work in sys.stdin:
        done = time.monotonic() + float(work)
        while time.monotonic() < done:
            pass
        time.sleep(STEP_SECONDS)
        print(flush=True)


if __name__ == "__main__":
    _take_steps()
