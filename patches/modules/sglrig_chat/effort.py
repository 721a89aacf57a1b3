"""Gives each DeepSeek-V4 checkpoint the effort prompts that it was trained with."""

import logging
import re
from pathlib import Path
from typing import Any

# SGLang 0.5.22's names for the original checkpoint and for 0731, and its key in the model's configuration.
ORIGINAL, NEWER = "preview", "official"
OVERRIDE = "dsv4_reasoning_effort_profile"
_ENCODER = "encoding/encoding_dsv4.py"

logger = logging.getLogger(__name__)


def encoder_tier(effort: object, checkpoint: str = NEWER) -> str:
    """For an encoder of 0731: low adds no prefix, high "Absolute maximum", and max "Beyond maximum"."""
    if checkpoint == ORIGINAL:
        return "high" if effort == "max" else "low"
    return "max" if effort == "max" else "low" if effort in ("minimal", "low") else "high"


def checkpoint_of(manager: Any, revision: str | None) -> str:
    """`manager` is SGLang's tokenizer manager."""
    named: str | None = manager.model_config.hf_config.to_dict().get(OVERRIDE)
    if named not in (None, ORIGINAL, NEWER):
        raise ValueError(f"{OVERRIDE} is {named!r}: use {ORIGINAL} or {NEWER}")
    if named:
        return named
    try:
        source = _encoder_file(manager.model_path, revision).read_text("utf-8")
    except Exception as error:  # the hub raises many kinds, and none should stop the server
        logger.warning(
            "Cannot read the checkpoint's %s (%s), so it gets the original V4's effort prompts. "
            "For 0731, set %s to %s with --json-model-override-args.",
            *(_ENCODER, error, OVERRIDE, NEWER),
        )
        return ORIGINAL
    return NEWER if re.search(r"^REASONING_EFFORT_PROMPTS\b", source, re.MULTILINE) else ORIGINAL


def _encoder_file(model: str, revision: str | None) -> Path:
    if Path(model).is_dir():
        return Path(model, _ENCODER)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, _ENCODER, revision=revision))
