"""Serves the canary's last result and the cards' readings to Prometheus."""

import csv
import json
import subprocess
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sglrig_onhost.host import CANARY

# nvidia-smi's field -> the metric, and its unit in those of the field
_READINGS = {
    "utilization.gpu": ("utilization_ratio", 0.01),
    "memory.used": ("memory_used_bytes", 2**20),
    "memory.total": ("memory_total_bytes", 2**20),
    "temperature.gpu": ("temperature_celsius", 1),
    "power.draw": ("power_watts", 1),
}


def canary_metrics() -> Iterator[str]:
    if not CANARY.exists():
        return
    report = json.loads(CANARY.read_text())
    yield f"sglrig_canary_timestamp_seconds {report['time']}"
    if "seconds" in report:
        yield f"sglrig_canary_duration_seconds {report['seconds']}"
    for check, fault in report.get("checks", {}).items():
        yield f'sglrig_canary_ok{{check="{check}"}} {int(not fault)}'
    found = {(problem["kind"], problem["service"]) for problem in report["problems"]}
    for name in (name for name, pulse in report["pulses"].items() if pulse["run"]):
        yield f'sglrig_worker_frozen{{service="{name}"}} {int(("frozen", name) in found)}'
        yield f'sglrig_transfer_hung{{service="{name}"}} {int(("transfer", name) in found)}'
        yield f'sglrig_canary_restarts_total{{service="{name}"}} {report["restarts"].get(name, 0)}'


def gpu_metrics() -> Iterator[str]:
    argv = ["nvidia-smi", f"--query-gpu=index,{','.join(_READINGS)}", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(
            argv, capture_output=True, text=True, check=True, timeout=5
        ).stdout.splitlines()
    except FileNotFoundError:
        return
    except subprocess.SubprocessError:
        yield "sglrig_gpu_readable 0"
        return
    yield "sglrig_gpu_readable 1"
    for index, *values in filter(None, csv.reader(lines, skipinitialspace=True)):
        for (metric, unit), value in zip(_READINGS.values(), values, strict=False):
            if index.isdigit() and value.replace(".", "", 1).isdigit():  # not [N/A] or [Not Supported]
                yield f'sglrig_gpu_{metric}{{gpu="{index}"}} {float(value) * unit}'


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        body = "".join(f"{line}\n" for line in sorted([*canary_metrics(), *gpu_metrics()])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_line: object) -> None:
        """A line for each scrape would fill the journal."""


def main(address: str, port: str) -> None:
    ThreadingHTTPServer((address, int(port)), _Handler).serve_forever()
