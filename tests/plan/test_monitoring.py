"""The exported files, under the real promtool."""

import shutil
import subprocess

import pytest
import yaml

from sglrig.plan.units.monitoring import RULES, SCRAPE
from tests.support.agents import needs
from tests.support.cli import sglrig

pytestmark = pytest.mark.slow

WORKER = 'job="sglrig-workers", rig="box", service="decode-0"'
FIRST_TOKEN = f"sglang:time_to_first_token_seconds_bucket{{{WORKER}, le="
FAILED = f"sglang:num_transfer_failed_reqs_total{{{WORKER}}}"
ANSWERS, EMPTY = "sglrig_answers_total", 'sglrig_odd_answers_total{kind="empty"}'
CHANGING = 'sglrig_changing{rig="box"}'
# An alert, series that fire it by the 20th minute, and series that must not. A value stands for a minute.
CASES = [
    (
        "ServiceDown",
        {f"up{{{WORKER}}}": "1x10 0x10"},
        {f"up{{{WORKER}}}": "1x18 0x1", 'up{job="other"}': "0x20"},
    ),
    (
        "ServiceDown",
        {
            f"up{{{WORKER}}}": "0x20",
            'sglrig_stopped{rig="another"}': "1x20",
            'sglrig_stopped{rig="box"}': "0x20",
        },
        {f"up{{{WORKER}}}": "0x20", 'sglrig_stopped{rig="box"}': "1x20"},
    ),
    ("WorkerFrozen", {"sglrig_worker_frozen": "0x19 1"}, {"sglrig_worker_frozen": "0x20"}),
    (
        "CanaryFailing",
        {'sglrig_canary_ok{check="answer"}': "0x20"},
        {'sglrig_canary_ok{check="answer"}': "1x19 0"},
    ),
    (
        "CanarySilent",
        {"sglrig_canary_timestamp_seconds": "0x20"},
        {"sglrig_canary_timestamp_seconds": "0+60x20"},
    ),
    *(
        ("ThinkingOrToolCallsBroken", {series: "1x10 0x10"}, {series: "1x20"})
        for series in ('sglrig_canary_ok{check="thinking"}', 'sglrig_canary_ok{check="tool_call"}')
    ),
    (
        "KvCacheFull",
        {f"sglang:token_usage{{{WORKER}}}": "0.99x20"},
        {f"sglang:token_usage{{{WORKER}}}": "0.5x18 1 1"},
    ),
    ("TransferFailing", {FAILED: "1x16 2x3"}, {FAILED: "1x20"}),
    ("TransferFailing", {FAILED: "_x17 1x3"}, {FAILED: "_x3 1x17"}),
    ("TransferFailing", {"sglrig_transfer_hung": "0x19 1"}, {"sglrig_transfer_hung": "0x20"}),
    (
        "SlowFirstTokens",
        {
            f'{FIRST_TOKEN}"20"}}': "0+5x20",
            f'{FIRST_TOKEN}"60"}}': "0+10x20",
            f'{FIRST_TOKEN}"+Inf"}}': "0+10x20",
        },
        {f'{FIRST_TOKEN}"20"}}': "0+10x20", f'{FIRST_TOKEN}"+Inf"}}': "0+10x20"},
    ),
    *(
        (
            "OddAnswers",
            {ANSWERS: "0+100x20", EMPTY: "0+1x5 5+30x15"},
            {ANSWERS: "0+100x20", EMPTY: usual},
        )
        for usual in ("0+30x20", "0x5 0+5x15")
    ),
    *(
        (name, {series: values, CHANGING: "0x20"}, {series: values, CHANGING: changing})
        for name, series, values, changing in [
            ("ServiceDown", f"up{{{WORKER}}}", "1x10 0x10", "0x10 1x3 stale"),  # the exporter restarts too
            ("CanaryFailing", 'sglrig_canary_ok{check="answer", rig="box"}', "1x10 0x10", "0x10 1x10"),
            ("TransferFailing", FAILED, "1x12 2x7", "0x11 1x2 0x6"),
        ]
    ),
    ("CardsUnreadable", {"sglrig_gpu_readable": "1x10 0x10"}, {"sglrig_gpu_readable": "1x20"}),
]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """With promtool unpacked beside the files: installing Debian's package would start a server."""
    folder = tmp_path_factory.mktemp("monitoring")
    sglrig("monitoring", "blackwell", folder)
    if not shutil.which("promtool"):
        needs("apt-get")
        subprocess.run(["apt-get", "-qq", "update"], capture_output=True)  # only root can
        unpack = "(apt-get download promtool || apt-get download prometheus) && dpkg -x *.deb ."
        subprocess.run(unpack, shell=True, cwd=folder, check=True)
    return folder


def promtool(*words, cwd):
    program = shutil.which("promtool") or cwd / "usr/bin/promtool"
    ran = subprocess.run([program, *words], cwd=cwd, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_scrape_config_is_valid(exported):
    promtool("check", "config", SCRAPE, cwd=exported)


def test_every_alert_has_a_case(exported):
    (group,) = yaml.safe_load((exported / RULES).read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"] if "alert" in rule} == {
        f"Sglrig{name}" for name, _, _ in CASES
    }


@pytest.mark.parametrize(("alert", "firing", "quiet"), CASES, ids=[name for name, _, _ in CASES])
def test_an_alert_fires_on_its_fault_and_not_before(exported, alert, firing, quiet):
    query = f'count(ALERTS{{alertname="Sglrig{alert}", alertstate="firing"}})'
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": samples}],
        }
        for series, samples in ((firing, [{"labels": "{}", "value": 1}]), (quiet, []))
    ]
    (exported / "test.yml").write_text(yaml.safe_dump({"rule_files": [RULES], "tests": tests}))
    promtool("test", "rules", "test.yml", cwd=exported)
