import json
import tarfile
import zipfile
from pathlib import Path

import pytest

from sglrig.agent.layout import MARK
from sglrig.cli.report.redaction import MASK, redact
from sglrig.cli.report.settings import Withheld
from sglrig.host.records import Records
from sglrig.host.state import Release
from sglrig.plan import make_plan
from tests.support.cli import sglrig

SECRET = "Zq81-secret-77"


@pytest.mark.parametrize(
    "line",
    [
        "server_args={'api_key': '%s', 'port': 1}",
        "ServerArgs(admin_api_key='%s', port=1)",
        'Environment="WANDB_API_KEY=%s"',
        '{"text": "Environment=\\"AWS_SECRET_ACCESS_KEY=%s\\"\\n"}',
        "smg launch --api-key %s --port 1",
        '"--api-key",\n   "%s",',
        "Authorization: Bearer %s",
        "x-api-key: %s",
        "HTTPS_PROXY=http://me:%s@proxy:3128",
        "cloning https://%s@git.example/a",
        "DB_PASS=%s",
    ],
)
def test_a_secret_is_told_by_its_name_or_its_shape(line):
    assert redact({"log": line % SECRET}, [])["log"].replace("Bearer ", "").count(MASK) == 1
    assert SECRET not in redact({"log": line % SECRET}, [])["log"]


def test_a_secret_that_is_known_or_named_once_goes_wherever_it_stands():
    texts = {"a": f"MY_TOKEN={SECRET}", "b": f"got {SECRET}, hf_{'x' * 30} and plainwords"}
    assert redact(texts, ["plainwords"])["b"] == f"got {MASK}, {MASK} and {MASK}"


def test_counts_of_tokens_stay():
    text = (
        "max_total_num_tokens=131072 --max-total-tokens 8192 #new-token: 8192, 'api_key': None, token usage"
    )
    assert redact({"log": text}, [])["log"] == text


@pytest.fixture
def host(host_file):
    """Its sandbox does not run."""
    return host_file("kpro5", ssh="sandbox:never-booted", env={"WANDB_API_KEY": f"{SECRET} and more"})


def test_a_host_that_cannot_be_reached_still_gets_a_report(host, tmp_path):
    Records.of(make_plan(host)).save("verify", {"ok": False})
    for _ in range(2):
        assert "the report lacks the facts and journals" in sglrig("report", host, tmp_path / "r.tar.gz")
    with tarfile.open(tmp_path / "r.tar.gz") as archive:
        files = {one.name.partition("/")[2]: archive.extractfile(one).read().decode() for one in archive}
    assert json.loads(files["plan.json"])["services"][0]["env"]["WANDB_API_KEY"] == MASK
    assert json.loads(files["verify.json"])["ok"] is False
    assert "sglrig bench" in files["missing.txt"]


def test_only_the_values_that_are_known_to_be_harmless_stay(host_file):
    env = {
        "DSN": f"postgres://me:{SECRET}@db/a",
        "PIN": "4711",
        "NCCL_ANYTHING": SECRET,
        "NCCL_P2P_DISABLE": "1",
    }
    args = {"model-loader-extra-config": {"where": SECRET}, "max-running-requests": 77}
    release, withheld = Release.of(make_plan(host_file("kpro5", env=env, args=args))), Withheld()
    stored = json.loads(
        Path(__file__).parents[1].joinpath("host/format-1/state-before-the-canary.json").read_text()
    )["release"]
    stored["units"]["a.service"] = f'{MARK}\nEnvironment="ANY={SECRET}"\nExecStart="a" "--b" "x@{SECRET}"\n'
    masked = withheld.masked([release.model_dump(), stored])
    assert SECRET not in json.dumps(masked)
    worker = masked[0]["stack"]["models"][0]["workers"][0]
    assert ({name: worker["env"][name] for name in env}, "77" in worker["flags"]) == (
        dict.fromkeys(env, MASK) | {"NCCL_P2P_DISABLE": "1"},
        True,
    )
    assert redact({"log": f"login failed for {SECRET}"}, withheld.values)["log"].endswith(MASK)


def test_a_record_that_cannot_be_read_is_kept(host):
    plan, later = make_plan(host), '{"format": 2}'
    Records.of(plan).write("capacity.json", later)
    Records.of(plan).save("capacity", {"context": 1})
    assert [path.read_text().strip() for path in Records.of(plan).folder.glob("capacity.json.*")] == [later]


def test_a_zip_is_written_when_one_is_named(host, tmp_path):
    sglrig("report", host, tmp_path / "r.zip")
    assert "sglrig-report/versions.json" in zipfile.ZipFile(tmp_path / "r.zip").namelist()


def test_another_file_is_never_overwritten(host, tmp_path):
    assert "is not an earlier report" in sglrig("report", host, host, expect=2)
    assert "cannot write" in sglrig("report", host, tmp_path / "absent/r.tgz", expect=2)
    assert make_plan(host)
