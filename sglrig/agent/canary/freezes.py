"""Follows workers from one health sample to the next, to find a frozen one within seconds of its limit."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from sglrig.agent.canary import health
from sglrig.agent.canary.health import IDLE_SILENCE, HealthSample

SAMPLE_SECONDS = 2
_BASELINE_SECONDS = 8  # over less, a moment's wait for the disk would look like no work
_SUSPICIOUS_SILENCE = 5


class FreezeDetector:
    def __init__(
        self, workers: Mapping[str, tuple[str, str | None]], history: Mapping[str, list[HealthSample]]
    ) -> None:
        """`workers` has the URL and the unit of each. One on another machine has no unit."""
        self._workers = workers
        self.history = {name: list(history.get(name, ())) for name in workers}

    @property
    def latest(self) -> dict[str, HealthSample]:
        return {name: samples[-1] for name, samples in self.history.items()}

    def sample(self) -> None:
        with ThreadPoolExecutor(max(1, len(self._workers))) as pool:  # one that is deaf takes seconds
            list(pool.map(self._sample, self._workers))

    def _sample(self, name: str) -> None:
        samples = self.history[name]
        samples.append(now := health.take(*self._workers[name], samples[-1] if samples else None))
        while len(samples) > 2 and now.at - samples[1].at >= _BASELINE_SECONDS:
            del samples[0]

    def frozen(self) -> dict[str, str]:
        """Returns those that are frozen, each with the reason."""
        found = {name: health.frozen(one[-1], one[0]) for name, one in self.history.items() if one[1:]}
        return {name: why for name, why in found.items() if why}

    def silent(self) -> set[str]:
        """Returns those that pass smg's health check, while their scheduler is frozen or in a long step."""
        return {
            name
            for name, (*earlier, now) in self.history.items()
            if earlier
            and now.answers
            and now.silence >= IDLE_SILENCE
            and earlier[-1].silence > _SUSPICIOUS_SILENCE
        }

    def is_in_doubt(self) -> bool:
        """Whether one is about to reach its limit."""
        limit = IDLE_SILENCE + _BASELINE_SECONDS
        return any(
            (one.run or one.answers) and _SUSPICIOUS_SILENCE < one.silence < limit
            for one in self.latest.values()
        )
