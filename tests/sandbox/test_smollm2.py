"""Real weights under systemd, from a download to the import of a hand-made server. The tests run in order."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from openai import OpenAI
from uv import find_uv_bin

from sglrig.agent import layout
from sglrig.plan import make_plan
from tests.support.cli import CHECKOUT, SGLRIG, sglrig
from tests.support.sandbox import BY_SUDO, add_admin, sh, shown
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill

PLAN = make_plan("sandbox-smollm2")
ROOTS_CACHE, OWN_CACHE = "/root/.cache/huggingface/hub", f"{layout.HOME}/.cache/huggingface/hub"
RUNTIME = layout.RUNTIMES / PLAN.workers[0].runtime
HAND_MADE = "sglang.service"
SCRIPT = f"""\
#!/bin/sh
export SGLANG_USE_CPU_ENGINE=1 SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
export OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1
exec {RUNTIME}/bin/python -m sglang.launch_server --model {PLAN.models[0].source} --device cpu \\
    --attention-backend torch_native --max-total-tok 4096 --sleep-on-idle --served-model-name mine \\
    --host 127.0.0.1 --port {PLAN.router.port} --api-key s3cret
"""


def capital_of_france(model, key="none"):
    client = OpenAI(base_url=f"{PLAN.url}/v1", api_key=key, max_retries=0)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    reply = client.chat.completions.create(model=model, messages=question, temperature=0, max_tokens=20)
    return reply.choices[0].message.content


@pytest.fixture(scope="module", autouse=True)
def deployed(sandbox):
    add_admin()
    yield sglrig("deploy", "sandbox-smollm2", "--ssh", BY_SUDO)
    sglrig("remove", "--yes", "sandbox-smollm2", "--ssh", BY_SUDO)
    sh(f"systemctl disable --now {HAND_MADE}; rm -f /etc/systemd/system/{HAND_MADE}")


def test_prefill_and_decode_serve_the_downloaded_weights(deployed):
    assert f"ok  Download {PLAN.models[0].source}" in deployed
    assert "Paris" in capital_of_france("smollm2")


def test_a_running_server_is_imported_and_taken_over_with_the_weights_in_roots_cache(tmp_path):
    sh(f"systemctl disable --now sglrig.target && systemctl stop 'sglrig-*' && mkdir -p {ROOTS_CACHE}")
    sh(f"mv {OWN_CACHE}/* {ROOTS_CACHE} && rm {ROOTS_CACHE}/*/.sglrig-* && chown -R root: /root/.cache")
    sh("install /dev/stdin /root/serve.sh", SCRIPT)
    sh(
        f"cat > /etc/systemd/system/{HAND_MADE} && systemctl start {HAND_MADE}",
        "[Service]\nExecStart=/root/serve.sh\n",
    )
    eventually(lambda: "fired up" in sh(f"journalctl -u {HAND_MADE}"), seconds=300)
    expected, look = (
        capital_of_france("mine", "s3cret"),
        "find /root/.cache/huggingface -printf '%p %m %u %T@\\n'",
    )
    before = sh(look)

    result = subprocess.run([SGLRIG, "import", "sandbox"], capture_output=True, text=True, check=True)
    document = yaml.safe_load(result.stdout)
    assert (document["profile"], document["replaces"]) == ("smollm2", [HAND_MADE])
    assert document["args"]["max-total-tokens"] == 4096
    assert "s3cret" not in result.stdout + result.stderr

    # Without its profile, the deploy also has to detect that this model neither thinks nor calls tools.
    del document["profile"]
    host = tmp_path / "imported.yml"
    host.write_text(yaml.safe_dump(document | {"base_port": 22000}))
    said = sglrig("deploy", host)
    assert ("where it lies" in said, "Download" in said) == (True, False)
    assert "chat template of mine: reasoning parser none" in said
    assert (capital_of_france("mine"), sh(look)) == (expected, before)
    assert shown(HAND_MADE, "ActiveState") != "active"
    assert "another release" not in sglrig("status", host)
    assert "Nothing changed" in sglrig("deploy", host)
    sglrig("remove", "--yes", host)
    sh(f"systemctl stop {HAND_MADE}")


def test_an_installed_sglrig_deploys_to_its_own_machine_through_sudo(sandbox, tmp_path):
    subprocess.run(
        [find_uv_bin(), "build", "-q", "--system-certs", "--wheel", "-o", tmp_path, CHECKOUT], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    for path in (wheel, Path(find_uv_bin()), CHECKOUT / "requirements-dev.txt"):
        subprocess.run(["scp", "-q", *sandbox.ssh_options(), path, f"{BY_SUDO}:"], check=True)
    install = f"./uv venv -q && ./uv pip install -q -c requirements-dev.txt {wheel.name}"

    def as_admin(command):
        return sh(
            f"runuser -l admin -c 'export UV_SYSTEM_CERTS=1 UV_NO_CONFIG=1; {command}' 2>&1", seconds=1200
        )

    as_admin(install)
    assert "Deployed release" in as_admin(".venv/bin/sglrig deploy sandbox-smollm2 --ssh local")
    assert "Paris" in capital_of_france("smollm2")
    assert json.loads(as_admin(".venv/bin/sglrig status sandbox-smollm2 --ssh local --json"))["ok"]
