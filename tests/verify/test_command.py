"""`sglrig verify`, as a user runs it."""

import json
import shutil
import socket
import subprocess
from xml.etree import ElementTree

import pytest

from sglrig.base.apt import install_packages
from sglrig.base.errors import Refused
from sglrig.host.endpoints import open_endpoint
from sglrig.verify.endpoint import base_url
from tests.support.cli import SGLRIG, sglrig
from tests.support.mock_server import mock_server

KEY = "sk-0123456789abcdef"


@pytest.mark.slow
def test_json_junit_and_the_exit_status_agree(tmp_path):
    with mock_server("ignores none") as server:
        words = f"{server.url}/v1/", "--json", "--junit", tmp_path / "out.xml", "--no-thinking"
        ran = subprocess.run([SGLRIG, "verify", *words], capture_output=True, text=True)
    report, suite = json.loads(ran.stdout), ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    by_status = {
        status: [check["name"] for check in report["checks"] if check["status"] == status]
        for status in ("fail", "skip")
    }
    assert (ran.returncode, report["ok"], by_status["fail"]) == (1, False, ["tool_choice none"])
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == by_status["fail"]
    assert [case.get("name") for case in suite.findall("testcase[skipped]")] == by_status["skip"] != []


def test_the_key_is_sent_and_never_printed_and_the_curl_line_runs(monkeypatch):
    for name in ("OPENAI_ORG_ID", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "mine")
    with mock_server("leaks", key=KEY) as server:
        monkeypatch.setenv("SGLRIG_API_KEY", f"{KEY}-wrong")
        wrong = sglrig("verify", server.url, expect=1)
        monkeypatch.setenv("SGLRIG_API_KEY", f" {KEY}\n")
        right = sglrig("verify", server.url, expect=1)
        (curl,) = (line.partition("see:")[2] for line in right.splitlines() if "see:" in line)
        install_packages([] if shutil.which("curl") else ["curl"])
        assert "</think>" in subprocess.check_output(curl, shell=True, env={"SGLRIG_API_KEY": KEY}, text=True)
    assert "cause [key]" in wrong
    assert "Bearer [key] is wrong" in wrong
    assert KEY not in wrong + right
    assert "mine" not in str([headers for _, _, headers in server.requests])


def test_a_refused_connection_is_named_and_nothing_else_passes():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        said = sglrig("verify", f"http://127.0.0.1:{deaf.getsockname()[1]}", expect=1)
    assert "cause [connection]" in said
    assert "0 passed, 1 failed" in said


def test_a_wrong_model_name_is_named_with_the_right_one(check):
    with mock_server() as server:
        (finding,) = check(server, model="dmeo").findings
    assert finding.cause == "model-name"
    assert "lists 'demo', not 'dmeo'" in finding.evidence[0]


@pytest.mark.parametrize("end", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/v1/models "])
def test_a_url_may_be_copied_from_a_client(end):
    assert base_url(f" HTTP://127.0.0.1:1/llm{end}") == "http://127.0.0.1:1/llm"


@pytest.mark.parametrize(
    "typed",
    ["127.0.0.1:1", "ftp://127.0.0.1", "http://", "http://127.0.0.1:x", f"http://me:{KEY}@127.0.0.1:1"],
)
def test_a_bad_url_is_refused(typed):
    with pytest.raises(Refused) as caught, open_endpoint(typed):
        pass
    assert KEY not in str(caught.value)
