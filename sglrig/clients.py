"""`sglrig client`: a configuration for each coding agent, on stdout, and where it goes, on stderr."""

import json
import shlex
from dataclasses import dataclass
from urllib.parse import urlsplit

from sglrig import records
from sglrig.capacity import Capacity, last_capacity
from sglrig.console import note, say
from sglrig.plan import Plan
from sglrig.plan.model import LOCAL, LOOPBACK, SANDBOX
from sglrig.verify.key import VARIABLE
from sglrig.verify.target import Expected, base_url

# The KV cache often holds less than the model's window, and only the running server knows how much.
CAUTIOUS_CONTEXT = 131_072
# Claude Code keeps at most this much free for an answer, though each request asks for its whole limit.
_CLAUDES_RESERVE = 20_000


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    thinks: bool
    calls_tools: bool
    context: int
    needs_key: bool = False

    @property
    def output(self) -> int:
        return min(Expected.output_tokens, self.context // 4)


def configure(plan: Plan, program: str, url: str | None, context: int | None) -> None:
    capacity = last_capacity(plan)
    write, where, _ = _PROGRAMS[program]
    endpoint = _endpoint(plan, program, url, context, capacity)
    say(write(endpoint))
    note(where)
    if not (context or capacity):
        note("The context is a guess, until a deploy or a verify reads the real one.")
    if plan.exposed:
        note(f"It reads the key from {VARIABLE}.")
    elif url is None and _needs_a_tunnel(plan):
        note(f"Keep a tunnel open: {_tunnel(plan, _port(plan, program))}")


def remember(plan: Plan, capacity: Capacity) -> None:
    """Keeps what the workers got for `client`, and writes each client's settings from it."""
    capacity.save(plan)
    for program, (write, _, name) in _PROGRAMS.items():
        records.write(plan, f"clients/{name}", write(_endpoint(plan, program, None, None, capacity)))


def _endpoint(
    plan: Plan, program: str, url: str | None, context: int | None, capacity: Capacity | None
) -> Endpoint:
    model = plan.with_detected(capacity.detected if capacity else None).model
    held = capacity.context if capacity else min(model.context or CAUTIOUS_CONTEXT, CAUTIOUS_CONTEXT)
    return Endpoint(
        _url(plan, _port(plan, program)) if url is None else base_url(url),
        model.name,
        model.thinks,
        model.calls_tools,
        context or held,
        plan.exposed,
    )


def _port(plan: Plan, program: str) -> int:
    """Returns the port for that client. In a stored release, Codex may have one of its own."""
    return plan.router.proxy.port if plan.router.proxy and program == "codex" else plan.router.port


def directions(plan: Plan) -> str:
    """Returns the lines that end a deploy: the URL, the model and where the clients' settings are."""
    port, far = plan.router.port, _needs_a_tunnel(plan)
    lines = [f"URL    {_url(plan, port)}/v1{f' on {plan.ssh}' * far}", f"model  {plan.model.name}"]
    if (folder := records.folder(plan) / "clients").exists():
        lines.append(f"Settings for opencode, Codex and Claude Code are in {folder}")
    return "\n".join(lines + [f"From another machine: {_tunnel(plan, port)}"] * far)


def _url(plan: Plan, port: int) -> str:
    addresses = plan.router.proxy.addresses if plan.router.proxy else []
    host = next((address for address in addresses if address != LOOPBACK), LOOPBACK)
    if host == "0.0.0.0":  # a guess, which --url overrules
        named = urlsplit(f"//{plan.ssh.removeprefix('ssh://')}").hostname
        host = named if named and not _is_here(plan) and plan.address == LOOPBACK else plan.address
    has_tls = plan.exposed and plan.router.proxy and plan.router.proxy.tls
    return f"http{'s' if has_tls else ''}://{host}:{port}"


def _is_here(plan: Plan) -> bool:
    return plan.ssh.partition(":")[0] in (LOCAL, SANDBOX)


def _needs_a_tunnel(plan: Plan) -> bool:
    return not (plan.exposed or _is_here(plan))


def _tunnel(plan: Plan, port: int) -> str:
    return f"ssh -N -L {port}:{LOOPBACK}:{port} {shlex.quote(plan.ssh)}"


def _opencode(endpoint: Endpoint) -> str:
    model = {
        "reasoning": endpoint.thinks,
        "tool_call": endpoint.calls_tools,
        "limit": {"context": endpoint.context, "output": endpoint.output},
        "interleaved": {"field": "reasoning_content"},  # sends each thought back with its call
    }
    key = {"apiKey": f"{{env:{VARIABLE}}}"} if endpoint.needs_key else {}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{endpoint.url}/v1"} | key,
        "models": {endpoint.model: model},
    }
    return json.dumps({"model": f"sglrig/{endpoint.model}", "provider": {"sglrig": provider}}, indent=2)


def _codex(endpoint: Endpoint) -> str:
    lines = [
        f"model = {_quoted(endpoint.model)}",
        'model_provider = "sglrig"',
        f"model_context_window = {endpoint.context}",
        f"model_auto_compact_token_limit = {endpoint.context - endpoint.output}  # leaves room to answer",
        *['model_reasoning_effort = "high"'] * endpoint.thinks,
        'web_search = "disabled"  # a tool that only OpenAI\'s servers have',
        "",
        "[model_providers.sglrig]",
        'name = "sglrig"',
        f"base_url = {_quoted(f'{endpoint.url}/v1')}",
        'wire_api = "responses"',
        "request_max_retries = 0  # a retry hides a hang, and multiplies it",
        "stream_max_retries = 0",
    ]
    return "\n".join(lines + [f'env_key = "{VARIABLE}"'] * endpoint.needs_key)


def _claude(endpoint: Endpoint) -> str:
    tiers = ("MODEL", "DEFAULT_OPUS_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_HAIKU_MODEL")
    # Told the whole context, it would compact so late that its request for a summary is refused.
    context = endpoint.context - max(0, endpoint.output - _CLAUDES_RESERVE)
    variables = {
        "ANTHROPIC_BASE_URL": endpoint.url,
        **{f"ANTHROPIC_{tier}": endpoint.model for tier in tiers},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(endpoint.output),
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # it varies, which defeats the prefix cache
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    # With ANTHROPIC_API_KEY, Claude Code would first ask whether to use it.
    token = f'"${VARIABLE}"' if endpoint.needs_key else "none"
    return "\n".join([*lines, f"export ANTHROPIC_AUTH_TOKEN={token}", "unset ANTHROPIC_API_KEY"])


def _openai(endpoint: Endpoint) -> str:
    key = f'os.environ["{VARIABLE}"]' if endpoint.needs_key else '"none"'
    return (
        "import os\n\n" * endpoint.needs_key + "from openai import OpenAI\n\n"
        f"client = OpenAI(base_url={_quoted(f'{endpoint.url}/v1')}, api_key={key}, max_retries=0)\n"
        'messages = [{"role": "user", "content": "What is the capital of France?"}]\n'
        f"reply = client.chat.completions.create(model={_quoted(endpoint.model)}, messages=messages)\n"
        'print("thought:", reply.choices[0].message.reasoning_content)\n'
        'print("answer:", reply.choices[0].message.content)'
    )


def _quoted(text: str) -> str:
    """Quotes text so that TOML and Python both read it."""
    return json.dumps(text, ensure_ascii=False)


_PROGRAMS = {
    "opencode": (
        _opencode,
        "Save it as opencode.json, in a project or in ~/.config/opencode/.",
        "opencode.json",
    ),
    "codex": (_codex, "Save it as ~/.codex/config.toml.", "codex.toml"),
    "claude": (_claude, "Source it in the shell that starts `claude`.", "claude.sh"),
    "openai": (_openai, "Run it with Python and the package openai.", "chat.py"),
}
