"""Finds the drafts that SGLang would load wrongly. It starts well with them, and then accepts nothing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PACKED = ("qweight", "weight_packed")  # how the weights of 4-bit layers are named


def misfits(config: Any, model: Any) -> Iterator[str]:
    """`config` is the draft's ModelConfig, and `model` what SGLang built from it."""
    if config.quantization and getattr(model, "quantizable", None) is False:
        yield (
            f"its {type(model).__name__} draft would load as {config.quantization}, and then drafts garbage: "
            "use the draft's BF16 checkpoint, with speculative-draft-model-quantization: unquant"
        )
    index = Path(config.model_path, "model.safetensors.index.json")
    names = json.loads(index.read_bytes())["weight_map"] if index.is_file() else ()
    stored = [name for name in names if name.startswith("mtp.")]
    expects_packed = any(name.endswith(_PACKED) for name, _ in model.named_parameters())
    if stored and expects_packed and not any(name.endswith(_PACKED) for name in stored):
        yield (
            f"the checkpoint's MTP head is not quantised, and SGLang would load it as {config.quantization}, "
            "so no draft is accepted: use a checkpoint whose head is quantised too, or set "
            "speculative-algorithm: false"
        )
