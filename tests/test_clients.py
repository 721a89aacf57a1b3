import ast
import json
import re
import subprocess
import tomllib

from sglrig.clients import configure
from sglrig.plan import make_plan

NAME = 'it\'s "$(id)" \\ 思考 🧠'


def test_a_models_name_stays_text_in_each_format(host_file, capsys):
    plan = make_plan(host_file("kpro5", args={"served-model-name": NAME, "context-length": 65536}))

    def printed(program):
        configure(plan, program, None, None)
        out, err = capsys.readouterr()
        assert "ssh -N -L" in err
        return out

    assert json.loads(printed("opencode"))["provider"]["sglrig"]["models"][NAME]["limit"]["context"] == 65536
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
