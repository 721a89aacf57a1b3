"""Each cause that the diagnosis can name: what it is, and its fix. docs/troubleshooting.md has them too."""

from sglrig.base import hints
from sglrig.verify.key import VARIABLE

_PATCH = f"run `{hints.program()} patch apply` on the server's SGLang, or deploy it with sglrig"
_LOG = f"read the workers' log at the time of the request (`{hints.command('logs', 'HOST')}`)"

CAUSES = {
    "connection": (
        "nothing answers at this address",
        f"check the address and the port, and that the server runs (`{hints.command('status', 'HOST')}`)",
    ),
    "key": ("the server does not take the key", f"set {VARIABLE} to the server's key"),
    "model-name": (
        "the server has no model of this name",
        "ask for a name that it lists, with --model or served-model-name. smg answers a wrong name with 503",
    ),
    "no-worker": ("the server has no worker that is ready", f"wait for the weights to load, or {_LOG}"),
    "not-an-api": (
        "the reply is not this API's",
        "check the URL: it should be the one that a client's base URL has before /v1",
    ),
    "missing-api": (
        "the server does not have this API",
        "Codex needs /v1/responses and Claude Code /v1/messages: upgrade the server, if you use them",
    ),
    "rejected": ("the server rejects a valid request", f"{_LOG}. For SGLang, {_PATCH}"),
    "engine": (
        "the engine or the weights: raw output is empty too, with no template or parser involved",
        "upgrade SGLang (Qwen3.6 needs 0.5.11), then check that the weights are whole and suit the card",
    ),
    "thinking-off": (
        "thinking is never turned on",
        f"{_PATCH}. If it is patched, unset SGLANG_DEFAULT_THINKING",
    ),
    "cannot-think": (
        "the model does not think, even in a raw prompt that opens a thought",
        "check which weights are loaded. If this model is not meant to think, pass --no-thinking",
    ),
    "switch-ignored": ("the server ignores a switch that turns thinking off", _PATCH),
    "effort-dropped": (
        "the server drops the effort before it reaches the prompt",
        f"{_PATCH}. If it is patched, check that the weights are the checkpoint that the profile names",
    ),
    "field-dropped": ("the server does not act on a part of the request", _PATCH),
    "router": (
        "the router drops or refuses a part of the request: the worker behind it passes the same check",
        "use smg as the router, as a deploy does. sglang-router 0.3.2 drops `thinking` and `reasoning`",
    ),
    "reasoning-leak": (
        "the reasoning parser lets the thought into the content",
        f"set --reasoning-parser to the model's. If it is, the prompt and the parser disagree: {_PATCH}",
    ),
    "answer-swallowed": (
        "the reasoning parser takes the answer for a thought",
        f"the prompt and the parser disagree on whether the request thinks: {_PATCH}",
    ),
    "unclosed-thought": (
        "the model ends without closing its thought",
        "check the weights, the quantisation and the sampling settings. The patches pass the thought on "
        "as the answer, which hides this",
    ),
    "template-override": (
        "a chat template overrides the model's own",
        "start the server without --chat-template",
    ),
    "template-no-think": (
        "the chat template has no think markers",
        "use the model's own template: for llama-server, --jinja with no --chat-template-file",
    ),
    "tool-parser": (
        "the tool call parser misses or mangles calls",
        f"set --tool-call-parser to the model's. If it is, {_PATCH}",
    ),
    "finish-reason": ("the server reports the wrong finish_reason, on which agents act", _PATCH),
    "whitespace": (
        "endless whitespace: a grammar forbids what the model wants to write, and allows blanks",
        "set --constrained-json-max-whitespace-cnt, and check that the template has think markers",
    ),
    "stall": (
        "the reply stalls",
        f"a worker is frozen, its queue is full, or the KV transfer hangs: {_LOG}. Do not let clients retry",
    ),
    "endless": (
        "the output does not end within its tokens",
        "check the end-of-sequence token and the sampling",
    ),
    "stream-error": ("the reply breaks off after it has started", f"a worker probably died: {_LOG}"),
    "out-of-time": (
        "the run's time ran out before these checks ended",
        "raise --timeout, or lower --samples",
    ),
    "context": (
        "the context is too small for an agent's prompt and its output budget",
        "raise --context-length and the KV cache (llama-server: --ctx-size, which its slots share), or lower "
        "the client's limits and --prompt-tokens and --output-tokens with them",
    ),
    "slots": (
        "the server has fewer slots than the expected concurrency, so requests wait unseen",
        "raise --max-running-requests (llama-server: --parallel), or lower the client's concurrency",
    ),
    "prefix-cache": (
        "a conversation's next turn does not find its prefix in the cache, "
        "so each turn reads all of it again",
        "check that the router keeps a conversation on one worker, and that the chat template writes earlier "
        "turns the same each time. To serve without the cache, set disable-radix-cache: true",
    ),
    "draft": (
        "the draft is hardly ever accepted, so speculation only slows the server down",
        "check that the draft belongs to these weights and is quantised as SGLang expects, or set "
        "speculative-algorithm: false",
    ),
    "long-context": (
        "the model loses a fact in a long prompt",
        "check that the prompt is not truncated, then try without a quantised KV cache, and `kernels: stock`",
    ),
    "mixed": (
        "concurrent requests see each other's text",
        "stop serving. Try without speculative decoding and the radix cache, and report it upstream",
    ),
    "model": (
        "the replies are well-formed, and the model's choices are wrong",
        "take more --samples. If the rate stays low, check the weights, their quantisation and the sampling",
    ),
}
