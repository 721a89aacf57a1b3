"""Tells the proxy what only a worker knows of a request, for that request's record.

Remarks go in a header, and in a comment of the stream once that has begun. The proxy takes both out.
"""

import hashlib
import json

from .exchange import Json

WANTED = b"x-request-id-remarks"  # smg passes on only the request headers that begin so
_HEADER, _COMMENT = b"x-sglrig-remarks", b": sglrig "


def as_headers(remarks: Json) -> list[tuple[bytes, bytes]]:
    return [(_HEADER, json.dumps(remarks).encode())] if remarks else []


def as_comment(remarks: Json) -> bytes:
    return _COMMENT + json.dumps(remarks).encode() + b"\n\n" if remarks else b""


def on_the_conversation(body: Json) -> Json:
    """Names a conversation by the user's first turn, since a changing system prompt is a cause of misses."""
    turns = body.get("messages") or body.get("input")
    for turn in turns if isinstance(turns, list) else ():
        match turn:
            case {"role": "user", "content": str(text)}:
                pass
            case {"role": "user", "content": list(parts)}:
                text = "".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))
            case _:
                continue
        name = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
        return {"conversation": name, "turns": len(turns or ())}
    return {}
