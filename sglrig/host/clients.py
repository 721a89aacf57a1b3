"""`sglrig client`: a configuration for each coding agent, on stdout, and where it goes, on stderr."""

import json
import re
import shlex
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from sglrig.base.console import note, say
from sglrig.base.errors import Refused
from sglrig.host.capacity import as_last_seen, last_capacity
from sglrig.host.records import Records
from sglrig.plan.model import LOOPBACK, Model, Plan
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
    name: str

    @property
    def output(self) -> int:
        return min(Expected.output_tokens, self.context // 4)

    @property
    def key_variable(self) -> str:
        return f"{self.name.upper().replace('-', '_')}_API_KEY"


def configure(
    plan: Plan,
    program: str,
    url: str | None,
    context: int | None,
    model: str | None = None,
    name: str | None = None,
) -> None:
    models = {one.name: one for one in plan.models}
    if model is not None and model not in models:
        raise Refused(f"{plan.file} has no model {model!r}", suggestion(model, models))
    if name is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,79}", name):
        raise Refused(f"--name is {name!r}", "use letters, digits and dashes, as in sglrig-office")
    chosen, provider = models[model or plan.models[0].name], name or provider_of(plan)
    write, where, _ = _PROGRAMS[program]
    providers = _providers(plan, chosen, provider, url, context)
    say(write(*providers))
    note(where.format(name=provider))
    if not (context or last_capacity(plan, chosen)):
        note("The context is a guess, until a deploy or a verify reads the real one.")
    if plan.exposed:
        note(f"It reads the key from {providers[0].key_variable}.")
    elif url is None and _needs_a_tunnel(plan):
        note(f"Keep a tunnel open: {_tunnel(plan, provider)}")


def provider_of(plan: Plan) -> str:
    """Returns the name from which a host's provider, key variable and tunnel port follow."""
    plain = re.sub(r"[^a-z0-9]+", "-", plan.host.lower()).strip("-")[:60]
    suffix = "" if plain == plan.host else f"{zlib.crc32(plan.host.encode()):08x}"[:4]
    return "-".join(filter(None, ["sglrig", plain, suffix]))


def save_settings(plan: Plan) -> None:
    """Writes each client's settings for each model, from what its workers last got."""
    for model in plan.models:
        providers = _providers(plan, model, provider_of(plan), None, None)
        for write, _, name in _PROGRAMS.values():
            Records.of_model(plan, model).write(f"clients/{name}", write(*providers))


def _providers(plan: Plan, first: Model, name: str, url: str | None, context: int | None) -> list[Provider]:
    """Returns one for that model, and then one for each of the host's others."""
    near = f"http://{LOOPBACK}:{_near_port(name)}" if _needs_a_tunnel(plan) else plan.client_url
    found, where = [], near if url is None else base_url(url)
    for model in sorted(as_last_seen(plan).models, key=lambda one: one.name != first.name):
        capacity = last_capacity(plan, model)
        held = capacity.context if capacity else min(model.context or CAUTIOUS_CONTEXT, CAUTIOUS_CONTEXT)
        limit = context if context and model.name == first.name else held
        found.append(Provider(where, model.name, model.thinks, model.calls_tools, limit, plan.exposed, name))
    return found


def directions(plan: Plan) -> str:
    """Returns the lines that end a deploy: the URL, the models and where the clients' settings are."""
    is_far = _needs_a_tunnel(plan)
    lines = [f"URL    {plan.client_url}/v1{f' on {plan.ssh}' if is_far else ''}"]
    for model in plan.models:
        lines.append(f"model  {model.name}")
        if (folder := Records.of_model(plan, model).folder / "clients").exists():
            lines.append(f"Settings for opencode, Codex and Claude Code are in {folder}")
    if is_far:
        lines.append(f"From another machine: {_tunnel(plan, provider_of(plan))}")
    return "\n".join(lines)


def _needs_a_tunnel(plan: Plan) -> bool:
    return not (plan.exposed or plan.is_here)


def _near_port(provider: str) -> int:
    """Returns the tunnel's port on the client's machine. Two hosts' routers often have the same one."""
    return _TUNNEL_PORTS[zlib.crc32(provider.encode()) % len(_TUNNEL_PORTS)]


def _tunnel(plan: Plan, provider: str) -> str:
    return f"ssh -N -L {_near_port(provider)}:{LOOPBACK}:{plan.router.port} {shlex.quote(plan.ssh)}"


def _opencode(provider: Provider, *others: Provider) -> str:
    models = {
        one.model: {
            "reasoning": one.thinks,
            "tool_call": one.calls_tools,
            "limit": {"context": one.context, "output": one.output},
            "interleaved": {"field": "reasoning_content"},  # sends each thought back with its call
        }
        for one in (provider, *others)
    }
    key = {"apiKey": f"{{env:{provider.key_variable}}}"} if provider.needs_key else {}
    entry = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{provider.url}/v1"} | key,
        "models": models,
    }
    name = provider.name
    return json.dumps({"model": f"{name}/{provider.model}", "provider": {name: entry}}, indent=2)


def _codex(provider: Provider, *_: Provider) -> str:
    lines = [
        f"model = {_quoted(provider.model)}",
        f'model_provider = "{provider.name}"',
        f"model_context_window = {provider.context}",
        f"model_auto_compact_token_limit = {provider.context - provider.output}  # leaves room to answer",
        *(['model_reasoning_effort = "high"'] if provider.thinks else []),
        'web_search = "disabled"  # a tool that only OpenAI\'s servers have',
        "",
        f"[model_providers.{provider.name}]",
        f'name = "{provider.name}"',
        f"base_url = {_quoted(f'{provider.url}/v1')}",
        'wire_api = "responses"',
    ]
    return "\n".join([*lines, f'env_key = "{provider.key_variable}"'] if provider.needs_key else lines)


def _claude(provider: Provider, *_: Provider) -> str:
    tiers = ("MODEL", "DEFAULT_OPUS_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_HAIKU_MODEL")
    # Told the whole context, it would compact so late that its request for a summary is refused.
    context = provider.context - max(0, provider.output - _CLAUDES_RESERVE)
    variables = {
        "ANTHROPIC_BASE_URL": provider.url,
        **{f"ANTHROPIC_{tier}": provider.model for tier in tiers},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(provider.output),
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # it varies, which defeats the prefix cache
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    # With ANTHROPIC_API_KEY, Claude Code would first ask whether to use it.
    lines += ["unset ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN", "export ANTHROPIC_AUTH_TOKEN=none"]
    # With an empty token, it would send the user's own claude.ai login.
    key = f'"${{{provider.key_variable}-}}"'
    unset = f"echo '{provider.key_variable} is not set, so the server will refuse Claude Code' >&2"
    choice = f"case {key} in *[![:space:]]*) ANTHROPIC_AUTH_TOKEN={key} ;; *) {unset} ;; esac"
    return "\n".join([*lines, choice] if provider.needs_key else lines)


def _openai(provider: Provider, *_: Provider) -> str:
    key = f'os.environ["{provider.key_variable}"]' if provider.needs_key else '"none"'
    return (
        ("import os\n\n" if provider.needs_key else "") + "from openai import OpenAI\n\n"
        f"client = OpenAI(base_url={_quoted(f'{provider.url}/v1')}, api_key={key})\n"
        'messages = [{"role": "user", "content": "What is the capital of France?"}]\n'
        f"reply = client.chat.completions.create(model={_quoted(provider.model)}, messages=messages)\n"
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
