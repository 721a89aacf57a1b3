"""Codex's /v1/responses requests, in the form that smg's strict reader takes."""

import json

# These speak to OpenAI's own backend, and change nothing that a model sees.
_BOOKKEEPING = ("client_metadata", "access_programs", "prompt_cache_options")


def for_smg(body: bytes) -> bytes:
    """Adapts a request. What is not understood goes on unchanged, and smg names the fault."""
    try:
        request = json.loads(body)
        for name in _BOOKKEEPING:
            request.pop(name, None)
        for index, item in enumerate(request["input"]):
            if isinstance(item, dict) and item.get("type") == "reasoning":
                item.setdefault("id", f"rs_{index}")
        return json.dumps(request).encode()
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return body
