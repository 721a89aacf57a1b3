"""Each printed configuration, in the real client, against the demo's stack."""

import subprocess
import sys

import pytest

from sglrig_scripted.calls import calls_for
from sglrig_scripted.script import dictation
from tests.support.agents import agent, in_a_namespace
from tests.support.cli import SGLRIG

pytestmark = pytest.mark.slow

# Only a shell that really ran the command can make 42 of this.
COMMAND = "`echo $((6 * 7))-proof`"
SHELLS = {
    "opencode": {"name": "bash", "parameters": {"required": ["command", "description"]}},
    "codex": {"name": "exec_command", "parameters": {"required": ["cmd"]}},
    "claude": {"name": "Bash", "parameters": {"required": ["command"]}},
}
AGENTS = {
    "opencode": ("opencode.json", '"$AGENT" run "$PROMPT"'),
    "codex": (".codex/config.toml", '"$AGENT" exec --skip-git-repo-check -s danger-full-access "$PROMPT"'),
    # A token is a byte in the demo, so all of its tools would not fit the context.
    "claude": ("variables", '. ./variables; "$AGENT" -p "$PROMPT" --tools Bash --allowedTools Bash'),
}


def configuration(plan, program):
    return subprocess.check_output([SGLRIG, "client", plan.file, program], text=True)


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_calls_a_tool_and_reads_its_result(serving, name, tmp_path):
    file, command = AGENTS[name]
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(configuration(serving, name))
    prompt = dictation(calls_for(SHELLS[name], COMMAND))
    said = in_a_namespace(command, tmp_path, serving.router.port, AGENT=agent(name), PROMPT=prompt)
    assert "42-proof" in said.partition("The tool said:")[2]


def test_the_python_example_runs(serving):
    said = subprocess.check_output([sys.executable, "-c", configuration(serving, "openai")], text=True)
    assert "thought: My weights" in said
    assert "answer: You said" in said
