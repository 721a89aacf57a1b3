"""A real coding agent's session with the scripted model, a user's turn at a time."""

import subprocess
from dataclasses import dataclass

from sglrig_scripted.calls import written
from sglrig_scripted.script import dictation
from tests.support.agents import agent, in_a_namespace
from tests.support.cli import SGLRIG

# `timeout` passes SIGINT on, as Ctrl-C would send it. A shell's own background job would ignore it.
_INTERRUPTED = """
timeout 100 sh -c "$TURN" & until [ -e started ]; do sleep 0.1; done
sleep 1; kill -INT $!; wait $!
"""


@dataclass(frozen=True)
class Client:
    name: str
    settings: str
    command: str  # $RESUME is empty in the first turn
    resume: str
    shell: tuple[str, str, dict]  # the tool, its argument for the text, and its other arguments
    delegate: tuple[str, str, dict]


_DESCRIBED = {"description": "A step"}
_CLIENTS = [
    Client(
        "opencode",
        ".config/opencode/sglrig-test.json",
        'OPENCODE_CONFIG=~/.config/opencode/sglrig-test.json exec "$AGENT" run $RESUME "$PROMPT"',
        "--continue",
        ("bash", "command", _DESCRIBED),
        ("task", "prompt", _DESCRIBED | {"subagent_type": "general"}),
    ),
    Client(
        "codex",
        ".codex/sglrig-test.config.toml",
        'exec "$AGENT" exec --profile sglrig-test --skip-git-repo-check '
        '-s danger-full-access $RESUME "$PROMPT"',
        "resume --last",
        ("exec_command", "cmd", {"yield_time_ms": 30_000}),
        ("multi_agent_v1.spawn_agent", "message", {}),
    ),
    Client(
        "claude",
        "variables",
        # A token is a byte in the demo, so all of its tools would not fit the context.
        '. ./variables; exec "$AGENT" -p "$PROMPT" $RESUME --tools Bash,Agent --allowedTools Bash',
        "--continue",
        ("Bash", "command", {}),
        ("Agent", "prompt", _DESCRIBED | {"subagent_type": "general-purpose", "run_in_background": False}),
    ),
]
CLIENTS = {client.name: client for client in _CLIENTS}


@dataclass
class Turn:
    prompt: str
    said: str
    requests: list
    complaints: str
    exit_code: int


class Session:
    def __init__(self, client, plan, home, *options):
        """`options` are those of `sglrig client`."""
        self.client, self.plan, self.home, self.turns = client, plan, home, []
        (file := home / client.settings).parent.mkdir(parents=True, exist_ok=True)
        words = ["client", plan.file, client.name, "--name", "sglrig-test", *options]
        file.write_bytes(subprocess.check_output([SGLRIG, *words]))

    def shell(self, command):
        tool, argument, others = self.client.shell
        return tool, {argument: command} | others

    def delegate(self, prompt):
        tool, argument, others = self.client.delegate
        return tool, {argument: prompt} | others

    def call(self, *calls, **options):
        """Takes a turn in which the model makes these calls, and then repeats the last result."""
        return self.say(dictation(written(calls)), **options)

    def say(self, prompt, interrupted=False, seconds=120):
        """With `interrupted`, the user presses Ctrl-C once the file `started` exists."""
        ended, requests = in_a_namespace(
            _INTERRUPTED if interrupted else self.client.command,
            self.home,
            self.plan.router.port,
            seconds,
            AGENT=agent(self.client.name),
            PROMPT=prompt,
            RESUME=self.client.resume * bool(self.turns),
            TURN=self.client.command,
        )
        self.turns.append(Turn(prompt, ended.stdout, requests, ended.stderr, ended.returncode))
        return self.turns[-1]
