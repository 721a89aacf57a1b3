"""Makes a profile for a model that has none, from its checkpoint if that is on this machine."""

import json
from pathlib import Path
from typing import Any

from sglrig.base.errors import Refused
from sglrig.plan.schema import Profile

_ANY_COUNT = list(range(1, 17))
_LARGEST_FILE = 50_000_000
_UNREAD = (
    "the weights fit, and their heads can be split over each worker's cards. The checkpoint "
    "cannot be read from here, so `plan --resolve` and a deploy check that"
)
_DETECTED = (
    "the chat template shows how the model thinks and calls tools. A deploy chooses the parsers that "
    "fit it, and `plan --resolve` shows them"
)


def assumed_profile(model: str, host_path: Path) -> tuple[Profile, tuple[str, ...]]:
    """Returns the profile, and a sentence for each thing that it assumes."""
    keys: dict[str, Any] = {
        "evidence": "None: the host file names no profile, so SGLang's own defaults apply.",
        "model": model,
        "min_sglang": "0.5.22",
        "weights_gb": 0,
        "tensor_parallel": _ANY_COUNT,
        "args": {"reasoning-parser": "auto", "tool-call-parser": "auto"},
    }
    found = _read_if_here(model, host_path)
    if found is None:
        return Profile.model_validate(keys), (_UNREAD, _DETECTED)
    counts = ", ".join(map(str, found["tensor_parallel"]))
    assumptions = [
        f"the weights take {found['weights_gb']:g} GB, as their files do",
        f"a worker can have these numbers of cards, by the heads in config.json: {counts}",
    ]
    if found["context"]:
        assumptions.append(f"the context is {found['context']:,} tokens, by config.json")
    return Profile.model_validate(keys | found), (*assumptions, _DETECTED)


def _read_if_here(model: str, host_path: Path) -> dict[str, Any] | None:
    try:
        return _read(Path(model)) if model.startswith("/") and Path(model).is_dir() else None
    except PermissionError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise Refused(
            f"{host_path}: model: cannot read the checkpoint in {model}",
            "name the folder that holds a whole config.json",
            f"{type(error).__name__}: {error}",
        ) from None


def _read(folder: Path) -> dict[str, Any]:
    config = json.loads(_bytes(folder / "config.json"))
    text = config.get("text_config") or config
    heads = int(text.get("num_attention_heads") or text.get("n_head") or 0)
    kv_heads = int(text.get("num_key_value_heads") or heads)
    is_v4 = "DeepseekV4ForCausalLM" in (config.get("architectures") or ())
    template = _template(folder)
    return {
        "weights_gb": round(_size(folder) / 1e9, 2),
        # With more cards than KV heads, SGLang copies each head to several.
        "tensor_parallel": [n for n in _ANY_COUNT if not heads % n and not (kv_heads % n and n % kv_heads)],
        "context": max(0, int(text.get("max_position_embeddings") or 0)) or None,
        "sparse_mla": is_v4,
        "thinks": is_v4 or b"thinking" in template,
        "calls_tools": is_v4 or b"tools" in template,
    }


def _size(folder: Path) -> int:
    index = folder / "model.safetensors.index.json"
    stated = json.loads(_bytes(index)).get("metadata", {}).get("total_size") if index.exists() else None
    shards = list(folder.glob("*.safetensors")) or list(folder.glob("*.bin"))
    return abs(int(stated or sum(shard.stat().st_size for shard in shards)))


def _template(folder: Path) -> bytes:
    if (own := folder / "chat_template.jinja").exists():
        return _bytes(own)
    settings = folder / "tokenizer_config.json"
    return (
        json.dumps(json.loads(_bytes(settings)).get("chat_template")).encode() if settings.exists() else b""
    )


def _bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_LARGEST_FILE)
