"""`sglrig client`: a configuration for each coding agent, on stdout, and where it goes, on stderr."""

import json
import re
import shlex
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from sglrig.base.console import note, say
from sglrig.base.errors import Refused
from sglrig.host import records
from sglrig.host.capacity import Capacity, as_last_seen, last_capacity
from sglrig.plan import Plan
from sglrig.plan.model import LOOPBACK
from sglrig.plan.values import suggestion
from sglrig.verify.endpoint import Expected, base_url

# The KV cache often holds less than the model's window, and only the running server knows how much.
CAUTIOUS_CONTEXT = 131_072
# Claude Code keeps at most this much free for an answer, though each request asks for its whole limit.
_CLAUDES_RESERVE = 20_000
_TUNNEL_PORTS = range(10000, 20000)  # below the default base_port


@dataclass(frozen=True)
class Provider:
    url: str
    model: str
    thinks: bool
    calls_tools: bool
    context: int
    needs_key: bool
    provider: str

    @property
    def output(self) -> int:
        return min(Expected.output_tokens, self.context // 4)

    @property
    def key_variable(self) -> str:
        return f"{self.provider.upper().replace('-', '_')}_API_KEY"


def configure(
    plan: Plan,
    program: str,
    url: str | None,
    context: int | None,
    model: str | None = None,
    name: str | None = None,
) -> None:
    parts = {part.model.name: part for part in plan.by_model()}
    if model is not None and model not in parts:
        raise Refused(f"{plan.file} has no model {model!r}", suggestion(model, parts))
    if name is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,79}", name):
        raise Refused(f"--name is {name!r}", "use letters, digits and dashes, as in sglrig-office")
    part, provider = parts[model or plan.model.name], name or provider_of(plan)
    write, where, _ = _PROGRAMS[program]
    endpoints = _endpoints(part, provider, url, context)
    say(write(*endpoints))
    note(where.format(name=provider))
    if not (context or last_capacity(part)):
        note("The context is a guess, until a deploy or a verify reads the real one.")
    if plan.exposed:
        note(f"It reads the key from {endpoints[0].key_variable}.")
    elif url is None and _needs_a_tunnel(plan):
        note(f"Keep a tunnel open: {_tunnel(plan, provider)}")


def provider_of(plan: Plan) -> str:
    """Returns the name from which a host's provider, key variable and tunnel port follow."""
    plain = re.sub(r"[^a-z0-9]+", "-", plan.host.lower()).strip("-")[:60]
    suffix = "" if plain == plan.host else f"{zlib.crc32(plan.host.encode()):08x}"[:4]
    return "-".join(filter(None, ["sglrig", plain, suffix]))


def remember(plan: Plan, capacity: Capacity) -> None:
    """Keeps what one model's workers got for `client`, and writes each client's settings from it."""
    capacity.save(plan)
    provider = provider_of(plan)
    for part in map(plan.serving, plan.models) if plan.models else [plan]:
        for write, _, name in _PROGRAMS.values():
            records.write(part, f"clients/{name}", write(*_endpoints(part, provider, None, None)))


def _endpoints(plan: Plan, provider: str, url: str | None, context: int | None) -> list[Provider]:
    """Returns that of this plan's model, and then those of the host's other models."""
    near = f"http://{LOOPBACK}:{_near_port(provider)}" if _needs_a_tunnel(plan) else plan.client_url
    found = []
    for part in (plan, *(plan.serving(one) for one in plan.models if one.model.name != plan.model.name)):
        model, capacity = as_last_seen(part).model, last_capacity(part)
        held = capacity.context if capacity else min(model.context or CAUTIOUS_CONTEXT, CAUTIOUS_CONTEXT)
        limit = context if context and part is plan else held
        where = near if url is None else base_url(url)
        found.append(
            Provider(where, model.name, model.thinks, model.calls_tools, limit, plan.exposed, provider)
        )
    return found


def directions(plan: Plan) -> str:
    """Returns the lines that end a deploy: the URL, the models and where the clients' settings are."""
    far, lines = _needs_a_tunnel(plan), []
    for part in plan.by_model():
        lines.append(f"model  {part.model.name}")
        if (folder := records.folder(part) / "clients").exists():
            lines.append(f"Settings for opencode, Codex and Claude Code are in {folder}")
    tunnel = [f"From another machine: {_tunnel(plan, provider_of(plan))}"] * far
    return "\n".join([f"URL    {plan.client_url}/v1{f' on {plan.ssh}' * far}", *lines, *tunnel])


def _needs_a_tunnel(plan: Plan) -> bool:
    return not (plan.exposed or plan.is_here)


def _near_port(provider: str) -> int:
    """Returns the tunnel's port on the client's machine. Two hosts' routers often have the same one."""
    return _TUNNEL_PORTS[zlib.crc32(provider.encode()) % len(_TUNNEL_PORTS)]


def _tunnel(plan: Plan, provider: str) -> str:
    return f"ssh -N -L {_near_port(provider)}:{LOOPBACK}:{plan.router.port} {shlex.quote(plan.ssh)}"


def _opencode(endpoint: Provider, *others: Provider) -> str:
    models = {
        one.model: {
            "reasoning": one.thinks,
            "tool_call": one.calls_tools,
            "limit": {"context": one.context, "output": one.output},
            "interleaved": {"field": "reasoning_content"},  # sends each thought back with its call
        }
        for one in (endpoint, *others)
    }
    key = {"apiKey": f"{{env:{endpoint.key_variable}}}"} if endpoint.needs_key else {}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{endpoint.url}/v1"} | key,
        "models": models,
    }
    name = endpoint.provider
    return json.dumps({"model": f"{name}/{endpoint.model}", "provider": {name: provider}}, indent=2)


def _codex(endpoint: Provider, *_: Provider) -> str:
    lines = [
        f"model = {_quoted(endpoint.model)}",
        f'model_provider = "{endpoint.provider}"',
        f"model_context_window = {endpoint.context}",
        f"model_auto_compact_token_limit = {endpoint.context - endpoint.output}  # leaves room to answer",
        *['model_reasoning_effort = "high"'] * endpoint.thinks,
        'web_search = "disabled"  # a tool that only OpenAI\'s servers have',
        "",
        f"[model_providers.{endpoint.provider}]",
        f'name = "{endpoint.provider}"',
        f"base_url = {_quoted(f'{endpoint.url}/v1')}",
        'wire_api = "responses"',
        "request_max_retries = 0  # a retry hides a hang, and multiplies it",
        "stream_max_retries = 0",
    ]
    return "\n".join(lines + [f'env_key = "{endpoint.key_variable}"'] * endpoint.needs_key)


def _claude(endpoint: Provider, *_: Provider) -> str:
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
    lines += ["unset ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN", "export ANTHROPIC_AUTH_TOKEN=none"]
    # With an empty token, it would send the user's own claude.ai login.
    key = f'"${{{endpoint.key_variable}-}}"'
    unset = f"echo '{endpoint.key_variable} is not set, so the server will refuse Claude Code' >&2"
    choice = f"case {key} in *[![:space:]]*) ANTHROPIC_AUTH_TOKEN={key} ;; *) {unset} ;; esac"
    return "\n".join([*lines, *[choice] * endpoint.needs_key])


def _openai(endpoint: Provider, *_: Provider) -> str:
    key = f'os.environ["{endpoint.key_variable}"]' if endpoint.needs_key else '"none"'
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


# Each program's writer, where its settings go without replacing the user's own, and their saved name.
_PROGRAMS: dict[str, tuple[Callable[..., str], str, str]] = {
    "opencode": (
        _opencode,
        "Save it as a file of its own, such as ~/.config/opencode/{name}.json, and name that file in "
        "OPENCODE_CONFIG. opencode adds it to your own settings.",
        "opencode.json",
    ),
    "codex": (
        _codex,
        "Save it as the profile ~/.codex/{name}.config.toml, and run `codex --profile {name}`.",
        "codex.toml",
    ),
    "claude": (_claude, "Source it in the shell that starts `claude`.", "claude.sh"),
    "openai": (_openai, "Run it with Python and the package openai.", "chat.py"),
}
