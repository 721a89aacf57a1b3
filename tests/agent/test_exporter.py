import json
import os
import socket
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sglrig.agent.system import answers, fetch
from tests.support.nvml import build_nvml
from tests.support.waiting import eventually

# As a canary of format 1 writes it.
REPORT = {
    "format": 1,
    "time": 1000.5,
    "restarts": {"decode-0": 2},
    "problems": [{"kind": "frozen", "service": "decode-0", "detail": ""}],
    "checks": {"answer": None, "tool_call": "malformed"},
    "samples": {"decode-0": {"at": 1, "run": "a"}, "elsewhere": {"at": 1}},
}
EXPORTER = """
import pathlib, sys
from sglrig.agent import layout
from sglrig.agent.canary.exporter import main
layout.CANARY = pathlib.Path(sys.argv[1])
layout.RUN = layout.UNITS = layout.CANARY.parent
layout.BOOT_LINK = layout.UNITS / "at-boot"
main("127.0.0.1", sys.argv[2])
"""


@pytest.fixture
def scrape(tmp_path):
    def scrape(**env):
        (tmp_path / "last.json").write_text(json.dumps(REPORT))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        argv, url = (
            [sys.executable, "-c", EXPORTER, tmp_path / "last.json", str(port)],
            f"http://127.0.0.1:{port}",
        )
        with subprocess.Popen(argv, env=os.environ | env | {"LD_LIBRARY_PATH": str(tmp_path)}) as exporter:
            try:
                eventually(lambda: answers(url), seconds=30)
                families = text_string_to_metric_families(fetch(f"{url}/metrics"))
            finally:
                exporter.kill()
        return {
            " ".join([one.name, *one.labels.values()]): one.value
            for family in families
            for one in family.samples
        }

    build_nvml(tmp_path)
    return scrape


def test_it_serves_the_canarys_result_and_what_each_card_reports(scrape):
    readings = {
        "utilization_ratio": 0.37,
        "memory_used_bytes": 1024,
        "memory_total_bytes": 4096,
        "temperature_celsius": 51,
    }
    assert scrape() == {
        "sglrig_changing": 0,
        "sglrig_stopped": 0,
        "sglrig_canary_timestamp_seconds": 1000.5,
        "sglrig_canary_ok answer": 1,
        "sglrig_canary_ok tool_call": 0,
        "sglrig_worker_frozen decode-0": 1,
        "sglrig_transfer_hung decode-0": 0,
        "sglrig_canary_restarts_total decode-0": 2,
        "sglrig_gpu_readable": 1,
        "sglrig_gpu_power_watts 0": 88.5,
        **{f"sglrig_gpu_{name} {card}": value for name, value in readings.items() for card in (0, 1)},
    }


def test_a_reading_that_is_not_permitted_costs_no_other(scrape):
    metrics = scrape(FORBID_A_READING="1")
    assert (metrics["sglrig_gpu_readable"], metrics["sglrig_gpu_memory_used_bytes 1"]) == (1, 1024)


def test_a_card_that_has_fallen_off_the_bus_is_reported(scrape):
    assert scrape(LOSE_A_CARD="1")["sglrig_gpu_readable"] == 0


def test_a_host_counts_as_stopped_only_while_nothing_runs_and_nothing_would_at_boot(scrape, tmp_path):
    def seen():
        metrics = scrape()
        return metrics["sglrig_stopped"], "sglrig_canary_timestamp_seconds" in metrics

    (tmp_path / "sglrig.target").touch()
    assert seen() == (1, False)
    (tmp_path / "sglrig-decode-0").mkdir()
    assert seen() == (0, True)
    (tmp_path / "sglrig-decode-0").rmdir()
    (tmp_path / "at-boot").symlink_to("sglrig.target")
    assert seen() == (0, False)  # the report is from before this start
