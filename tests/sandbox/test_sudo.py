"""A model with no profile, downloaded from the hub and served, by a user who is not root."""

import pytest

from sglrig.plan import make_plan
from tests.support.cli import sglrig
from tests.support.sandbox import BY_SUDO, add_admin, sh
from tests.support.stack import client

pytestmark = pytest.mark.drill

MODEL = "distilbert/distilgpt2"
HOST = f"""\
ssh: {BY_SUDO}
card: cpu
model: {MODEL}
workers: [{{role: both}}]
args: {{chat-template: chatml, max-total-tokens: 4096}}
router: {{port: 31000}}
base_port: 22000
"""


@pytest.mark.usefixtures("sandbox")
def test_a_deploy_through_sudo_downloads_the_weights_and_serves_them(tmp_path):
    add_admin()
    (host := tmp_path / "host.yml").write_text(HOST)
    try:
        assert f"ok  Download {MODEL}" in sglrig("deploy", host)
        with client(make_plan(str(host)).url) as router:
            reply = router.completions.create(model=MODEL, prompt="1, 2, 3, 4,", temperature=0, max_tokens=3)
        assert reply.choices[0].text == " 5, 6"
        assert "COMMAND=" in sh("journalctl --identifier=sudo")
    finally:
        sglrig("remove", "--yes", host)
