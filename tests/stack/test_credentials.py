"""Each real client, logged in to its maker, with the settings for a host whose key is not set."""

import json

import pytest

from sglrig.plan import make_plan
from tests.support.agents import agent, in_a_namespace
from tests.support.mock_server import mock_server
from tests.support.sessions import CLIENTS, Session

pytestmark = pytest.mark.slow

OWN = "the-users-own-login"
LOGINS = {
    ".claude/.credentials.json": {
        "claudeAiOauth": {"accessToken": OWN, "expiresAt": 2**42, "scopes": ["user:inference"]}
    },
    ".claude.json": {"primaryApiKey": OWN},
    ".codex/auth.json": {"OPENAI_API_KEY": OWN},
    ".local/share/opencode/auth.json": {
        name: {"type": "api", "key": OWN} for name in ("openai", "anthropic")
    },
}
VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY")


@pytest.mark.parametrize("exposed", [False, True])
@pytest.mark.parametrize("name", CLIENTS)
def test_no_client_falls_back_to_another_credential(host_file, tmp_path, name, exposed):
    for path, login in LOGINS.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(json.dumps(login))
    with mock_server() as server:
        server.intercept = lambda to: to.send({"error": {"message": "no"}}, status=400) or True
        plan = make_plan(host_file("demo", router={"expose": exposed, "tls": False}))
        Session(CLIENTS[name], plan, tmp_path, "--url", server.url)
        variables = dict.fromkeys(VARIABLES, OWN) | {"AGENT": agent(name), "PROMPT": "Hi", "RESUME": ""}
        ended, requests = in_a_namespace(CLIENTS[name].command, tmp_path, server.server_port, **variables)
    assert requests or "SGLRIG_TEST_API_KEY" in ended.stderr
    assert [one.headers for one in requests if OWN in str(one.headers)] == []
