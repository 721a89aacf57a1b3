"""What the proxy changes in a request on its way to smg, and in the headers on their way back."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from sglrig.agent.router import envelope
from sglrig.agent.router.codex import for_smg
from sglrig.agent.router.keys import Caller

_ONE_HOP = {
    *("connection", "keep-alive", "proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade"),
    *("host", "expect", "content-length", "content-encoding", "accept-encoding"),
    *("authorization", "x-api-key", "cookie", "origin"),
}
# The proxy alone deals with browsers, and says whose request it is. sglrig_worker reads the last two.
_OWNER, _CACHE = "x-request-id-owner", "x-request-id-cache"
# With the first, it asks a worker for what only that knows of the request. The second holds the answer.
ASK_FOR_REMARKS, REMARKS = "x-request-id-remarks", "x-sglrig-remarks"
_THE_PROXYS = ("access-control-", "sec-fetch-", _OWNER, _CACHE, ASK_FOR_REMARKS, REMARKS)
_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
# With these, a client could steer the KV transfer, or abort others' requests. An envelope's are ignored too.
_THE_ROUTERS = ("routed_dp_rank", "disagg_prefill_dp_rank", "data_parallel_rank", "rid", "request_id")
_CHAT = ("/v1/chat/completions", "/v1/completions")


@dataclass(frozen=True, slots=True)
class Asked:
    """What the proxy remembers of a request while it is answered."""

    model: object = None
    streams: bool = False
    hides_usage: bool = False
    in_the_background: bool = False  # whether a worker may go on after it has answered
    max_tokens: int | None = None
    ignores_the_end: bool = False  # whether the model is to write on until that limit


def passed(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """Leaves out the key, and what holds for one connection only."""
    return [
        (name, value)
        for name, value in headers.items()
        if name.lower() not in _ONE_HOP and not name.lower().startswith(_THE_PROXYS)
    ]


def identity(caller: Caller, shares_cache: bool) -> dict[str, str]:
    """Returns the headers by which a worker keeps this caller's responses and prefixes apart."""
    names = [_OWNER] if shares_cache else [_OWNER, _CACHE]
    return dict.fromkeys(names, caller.tag) if caller.tag else {}


def prepared(path: str, fields: envelope.Fields, in_an_envelope: bool) -> tuple[bytes, Asked]:
    """Returns the body for smg."""
    model, streams, options, background = (
        msgspec.json.decode(fields.get(name, b"null"))
        for name in ("model", "stream", "stream_options", "background")
    )
    options = options or {}
    # A chat stream reports its tokens only if it is asked to.
    hides_usage = (
        path in _CHAT and streams is True and type(options) is dict and not options.get("include_usage")
    )
    if hides_usage:
        fields["stream_options"] = msgspec.Raw(msgspec.json.encode(options | {"include_usage": True}))
    if in_an_envelope and envelope.is_needed(path, fields):
        body = envelope.sealed(path, fields)
    else:
        body = msgspec.json.encode({name: fields[name] for name in fields if name not in _THE_ROUTERS})
        body = for_smg(body) if path == "/v1/responses" else body
    detaches = path == "/v1/responses" and bool(background) and streams is not True
    limits = (msgspec.json.decode(fields[name]) for name in _LIMITS if name in fields)
    limit = next((one for one in limits if type(one) is int and abs(one) < 2**31), None)
    ignores_the_end = bytes(fields.get("ignore_eos", b"")) == b"true"
    return body, Asked(model, streams is True, hides_usage, detaches, limit, ignores_the_end)
