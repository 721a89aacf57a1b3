import ast
import json
import re
import subprocess
import tomllib

import pytest

from sglrig.base.errors import Refused
from sglrig.host.capacity import save_capacity
from sglrig.host.clients import configure, save_settings
from sglrig.host.records import Records
from sglrig.plan import make_plan
from sglrig.verify.settings import ServerSettings
from tests.support.plans import TWO_MODELS

NAME = 'it\'s "$(id)" \\ 思考 🧠'


def test_a_models_name_stays_text_in_each_format(host_file, capsys):
    plan = make_plan(host_file("kpro5", args={"served-model-name": NAME, "context-length": 65536}))

    def printed(program):
        configure(plan, program, None, None)
        out, err = capsys.readouterr()
        assert "ssh -N -L" in err
        return out

    assert (
        json.loads(printed("opencode"))["provider"]["sglrig-host"]["models"][NAME]["limit"]["context"]
        == 65536
    )
    assert tomllib.loads(printed("codex"))["model"] == NAME
    shell = printed("claude") + 'printf %s "$ANTHROPIC_MODEL"'
    assert subprocess.check_output(["sh", "-c", shell], text=True) == NAME
    assert NAME in [getattr(node, "value", None) for node in ast.walk(ast.parse(printed("openai")))]


def test_each_agent_compacts_while_its_request_for_a_summary_still_fits(host_file, capsys):
    def printed(program):
        configure(make_plan(host_file("kpro5")), program, None, 131_072)
        return capsys.readouterr().out

    assert tomllib.loads(printed("codex"))["model_auto_compact_token_limit"] == 131_072 - 32_000
    told = dict(re.findall(r"MAX_(\w+)_TOKENS=(\d+)", printed("claude")))
    compacts_at = int(told["CONTEXT"]) - 20_000 - 13_000  # as 2.1.358 does
    assert 131_072 - compacts_at - int(told["OUTPUT"]) == 13_000


def settings(plan, program, capsys, **options):
    configure(plan, program, None, None, **options)
    return capsys.readouterr()


def test_two_hosts_share_no_provider_no_tunnel_port_and_no_key_variable(tmp_path, capsys):
    def codex(file):
        out, err = settings(make_plan(str(file)), "codex", capsys)
        ((name, provider),) = tomllib.loads(out)["model_providers"].items()
        assert f"~/.codex/{name}.config.toml" in err
        return name, provider, err

    (first, one, said), (second, other, _) = codex("kpro5"), codex("blackwell")
    assert (first, second) == ("sglrig-kpro5", "sglrig-blackwell")
    assert one["base_url"] != other["base_url"]
    assert f"-L {re.search(r':([0-9]+)/', one['base_url'])[1]}:127.0.0.1:30000 " in said
    files = [tmp_path / f"{name}.yml" for name in ("my-box", "My_Box", "箱", "机")]
    for file in files:
        file.write_text(
            "{ssh: a, card: cpu, profile: demo, workers: [{role: both}], router: {expose: true, tls: no}}"
        )
    variables = [codex(file)[1]["env_key"] for file in files]
    assert (variables[0], len(set(variables))) == ("SGLRIG_MY_BOX_API_KEY", 4)
    assert all(map(str.isidentifier, variables))


def test_each_model_of_a_host_has_its_own_context(host_file, capsys):
    plan = make_plan(host_file("blackwell", workers=TWO_MODELS))
    contexts = {model.name: 9000 + number for number, model in enumerate(plan.models)}
    for model in plan.models:
        save_capacity(plan, model, ServerSettings(max_req_input_len=contexts[model.name], total_slots=1))
    save_settings(plan)
    listed = json.loads((Records.of(plan).folder / "clients/opencode.json").read_text())["provider"][
        "sglrig-host"
    ]
    assert {name: one["limit"]["context"] for name, one in listed["models"].items()} == contexts
    for name, context in contexts.items():
        codex = tomllib.loads(settings(plan, "codex", capsys, model=name).out)
        assert (codex["model"], codex["model_context_window"]) == (name, context)
    with pytest.raises(Refused, match="has no model 'gpt'"):
        configure(plan, "codex", None, None, "gpt")
