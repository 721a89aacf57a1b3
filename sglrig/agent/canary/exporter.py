"""Serves the canary's last result and the cards' readings to Prometheus."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, cast
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pynvml
from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from sglrig.agent import layout, lock
from sglrig.agent.canary.report import CanaryReport, last_report
from sglrig.agent.protocol import encode

_LOOPBACK = "127.0.0.1"
_READINGS: dict[str, Callable[[Any], float]] = {
    "utilization_ratio": lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu / 100,
    # The first version of this call counts what the driver reserves as used, and nvidia-smi does not.
    "memory_used_bytes": lambda card: pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).used,
    "memory_total_bytes": lambda card: pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).total,
    "temperature_celsius": lambda card: pynvml.nvmlDeviceGetTemperature(card, pynvml.NVML_TEMPERATURE_GPU),
    "power_watts": lambda card: pynvml.nvmlDeviceGetPowerUsage(card) / 1000,
}


def is_stopped() -> bool:
    """Whether sglrig's services neither run nor start at boot, which is what `sglrig stop` leaves."""
    # A service has its folder in /run for as long as it runs.
    patterns = ("sglrig-router", "sglrig-worker-*", "sglrig-prefill-*", "sglrig-decode-*")
    runs = any(path.is_dir() for pattern in patterns for path in layout.RUN.glob(pattern))
    return (layout.UNITS / layout.TARGET).exists() and not (runs or layout.BOOT_LINK.is_symlink())


def _enabled_at() -> float:
    """A report from before the last `sglrig start` would look like a canary that has fallen silent."""
    return layout.BOOT_LINK.lstat().st_mtime if layout.BOOT_LINK.is_symlink() else 0


class CanaryCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        stopped = is_stopped()
        yield GaugeMetricFamily("sglrig_stopped", "Whether the host was stopped on purpose.", stopped)
        yield GaugeMetricFamily(
            "sglrig_changing", "Whether a command is restarting services.", lock.is_changing()
        )
        if stopped or not (report := last_report()) or report.time < _enabled_at():
            return
        yield GaugeMetricFamily("sglrig_canary_timestamp_seconds", "When the canary last ran.", report.time)
        if report.seconds is not None:
            yield GaugeMetricFamily("sglrig_canary_duration_seconds", "Time for two tokens.", report.seconds)
        ok = GaugeMetricFamily("sglrig_canary_ok", "Whether the check passed.", labels=["check"])
        for check, fault in report.checks.items():
            ok.add_metric([check], not fault)
        frozen = GaugeMetricFamily("sglrig_worker_frozen", "Whether it is frozen.", labels=["service"])
        hung = GaugeMetricFamily("sglrig_transfer_hung", "Whether its KV transfer hangs.", labels=["service"])
        restarts = CounterMetricFamily("sglrig_canary_restarts", "By the canary.", labels=["service"])
        found = {(problem.kind, problem.service) for problem in report.problems}
        for name in (name for name, sample in report.samples.items() if sample.run):
            frozen.add_metric([name], ("frozen", name) in found)
            hung.add_metric([name], ("transfer", name) in found)
            restarts.add_metric([name], report.restarts.get(name, 0))
        yield from (ok, frozen, hung, restarts)


class CardCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        metrics = {
            name: GaugeMetricFamily(f"sglrig_gpu_{name}", "From NVML.", labels=["gpu"]) for name in _READINGS
        }
        readable = True
        try:
            pynvml.nvmlInit()  # at each scrape, so that it does not keep the driver from being reloaded
            for index in range(pynvml.nvmlDeviceGetCount()):
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                for name, reading in _READINGS.items():
                    with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
                        metrics[name].add_metric([str(index)], reading(card))
        except pynvml.NVMLError_LibraryNotFound:  # a host without cards
            return
        except pynvml.NVMLError:
            readable = False
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
        yield GaugeMetricFamily("sglrig_gpu_readable", "Whether NVML can read every card.", readable)
        yield from metrics.values()


def main(address: str, port: str) -> None:
    registry = CollectorRegistry()
    registry.register(CanaryCollector())
    registry.register(CardCollector())
    metrics = make_wsgi_app(registry)

    def app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] != "/report" or address == _LOOPBACK:
            return cast(Iterable[bytes], metrics(environ, start_response))
        start_response("200 OK", [("Content-Type", "application/json")])  # for the main machine's canary
        return [encode(last_report() or CanaryReport()).encode()]

    make_server(address, int(port), app, ThreadingWSGIServer, _Silent).serve_forever()


class _Silent(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        """Keeps each scrape out of the journal."""
