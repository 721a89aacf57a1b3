"""`prompt`: the text that a request becomes in a running worker, and where two such texts first differ."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import indent
from typing import Any

import httpx2

from sglrig.agent.router import OWN_CLIENT, VALID_ID
from sglrig.base.console import note, say, table, warn
from sglrig.base.durations import span
from sglrig.base.errors import Failed, Refused
from sglrig.host.endpoints import is_url, open_endpoint
from sglrig.host.requests import request_records
from sglrig.plan.files import read_ref
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.exchange import PATHS
from sglrig.verify.key import conceal, excerpt

Json = dict[str, Any]

LARGEST_FILE = 64 * 2**20
_SHOWN = 80  # characters on each side of the difference
_ANTHROPICS_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "document", "image")


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]


@dataclass(frozen=True)
class PromptComparison:
    tokens: tuple[int, int]
    shared_tokens: int
    shared_characters: int
    extends: bool


@dataclass(frozen=True)
class _Request:
    body: Json
    api: str | None = None
    tokens: int | None = None  # of its prompt, when it was served


def _is_an_id(host: str, typed: Path) -> bool:
    return bool(VALID_ID.fullmatch(str(typed))) and not (
        typed.exists() or typed.suffix == ".json" or is_url(host)
    )


def _kept(host: str, ssh: str | None, typed: str) -> _Request:
    with request_records(read_ref(host, ssh)) as records:
        record = records.named(typed)[-1]
        text, seconds = records.texts(record).get("request"), records.file.text_seconds
    if text is None:
        hint = "set `router: {keep_text: 24h}` and deploy, to keep that of later requests"
        how_long = f"it is kept for {span(seconds)}, or until the records fill router.records_size"
        raise Refused(f"the text of {typed} is not kept", how_long if seconds else hint)
    if record.api == "completions":
        raise Refused(f"{typed} was sent to /v1/completions", "the model read its `prompt` as it was sent")
    return _Request(
        _parsed(text, typed), record.api.replace("count_tokens", "messages"), record.prompt_tokens
    )


def run(host: str, ssh: str | None, files: list[Path], api: str | None, as_json: bool) -> None:
    requests = [_kept(host, ssh, str(one)) if _is_an_id(host, one) else _Request(_read(one)) for one in files]
    with open_endpoint(host, ssh, str(requests[0].body.get("model"))) as endpoint:
        prompts = [prompt_of(endpoint, api or one.api or api_of(one.body), one.body) for one in requests]
    for name, request, prompt in zip(files, requests, prompts, strict=True):
        if request.tokens not in (None, len(prompt.tokens)):
            warn(
                f"{name} had {request.tokens:,} tokens, and has {len(prompt.tokens):,} now. "
                "It held media, or the host has changed since"
            )
    if len(prompts) == 2:
        first, second = prompts
        said = comparison(first, second)
        say(json.dumps(asdict(said), indent=2) if as_json else _describe(said, files, prompts))
    elif as_json:
        say(json.dumps(asdict(prompts[0])))
    else:
        if sys.stdout.isatty():
            say(prompts[0].text.replace("\x1b", "\\x1b"))
        else:
            sys.stdout.buffer.write(prompts[0].text.encode())
            sys.stdout.flush()
        note(f"{len(prompts[0].tokens):,} tokens")


def api_of(request: Json) -> str:
    """Tells the APIs apart by the fields that only one of them has."""
    if "input" in request:
        return "responses"
    blocks = [block for one in _objects(request.get("messages")) for block in _objects(one.get("content"))]
    is_anthropics = (
        "system" in request
        or any("input_schema" in tool for tool in _objects(request.get("tools")))
        or any(block.get("type") in _ANTHROPICS_BLOCKS for block in blocks)
    )
    return "messages" if is_anthropics else "chat"


def prompt_of(endpoint: Endpoint, api: str, request: Json) -> Prompt:
    """Asks a worker, through the router. The model does not run."""
    body = request | {"model": endpoint.expected.model or request.get("model"), "stream": False}
    body.pop("stream_options", None)
    conceal(key := endpoint.address.key)
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        answer = httpx2.post(
            endpoint.address.from_here + PATHS[api],
            content=json.dumps(body | {"sglrig_only_the_prompt": True}),
            headers=headers | {"Content-Type": "application/json", "User-Agent": OWN_CLIENT},
            timeout=60,
            trust_env=False,
        )
    except httpx2.HTTPError as error:
        raise Failed(f"{endpoint.address.url} does not answer: {excerpt(error)}") from None
    if answer.is_error:
        raise Failed(f"{PATHS[api]} answered {answer.status_code}", evidence=excerpt(answer.text, 280))
    match answer.json() if "json" in answer.headers.get("Content-Type", "") else None:
        case {"object": "prompt", "text": str(text), "tokens": list(tokens)}:
            return Prompt(text, tokens)
    raise Failed("this server cannot show a prompt", "deploy it again, with SGLang 0.5.22 or later")


def comparison(first: Prompt, second: Prompt) -> PromptComparison:
    lengths = len(first.tokens), len(second.tokens)
    shared = _shared(first.tokens, second.tokens)
    return PromptComparison(lengths, shared, _shared(first.text, second.text), extends=shared == lengths[0])


def _shared(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def _describe(compared: PromptComparison, files: list[Path], prompts: list[Prompt]) -> str:
    (before, after), shared, at = compared.tokens, compared.shared_tokens, compared.shared_characters
    if shared == before == after:
        return f"Both give the same prompt, of {shared:,} tokens."
    if compared.extends:
        return f"{files[1]} begins with all {before:,} tokens of {files[0]}, and adds {after - before:,}."
    line = prompts[0].text.count("\n", 0, at) + 1
    rows = [("both", prompts[0].text[max(0, at - _SHOWN) : at])]
    rows += [(str(file), one.text[at : at + _SHOWN]) for file, one in zip(files, prompts, strict=True)]
    heading = (
        f"The prompts differ after {shared:,} tokens, on line {line:,}. "
        f"The prefix cache misses the other {after - shared:,} tokens of {files[1]}."
    )
    return f"{heading}\n{indent(table((name, repr(text)) for name, text in rows), '  ')}"


def _read(file: Path) -> Json:
    try:
        with file.open("rb") as opened:
            data = opened.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Refused(f"{file} cannot be read: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise Refused(f"{file} is larger than {LARGEST_FILE // 2**20} MiB", "the router takes no more")
    return _parsed(data, file)


def _parsed(data: str | bytes, name: object) -> Json:
    try:
        request = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Refused(f"{name} is not JSON: {error}", "it must be the body of one request") from None
    if not (isinstance(request, dict) and request.keys() & {"messages", "input"}):
        raise Refused(f"{name} has neither `messages` nor `input`", "it must be the body of one request")
    return request


def _objects(value: object) -> list[Json]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []
