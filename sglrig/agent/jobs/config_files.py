"""Downloads a model's configuration and tokenizer, with its weights if asked, and prints their folder."""

from functools import partial
from pathlib import Path

_SMALL_FILES = ["*.json", "*.jinja", "*.py", "*.txt", "*.model", "*.tiktoken"]


def main(model: str, revision: str, weights: str = "") -> int:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.constants import HF_HUB_OFFLINE

    # For a commit, the library would ask the hub even when it is told to stay offline.
    download = partial(snapshot_download, model, local_files_only=HF_HUB_OFFLINE)
    try:
        if not weights:  # offline, the library would else take an empty folder for the model
            hf_hub_download(model, "config.json", revision=revision)
        wanted = [*_SMALL_FILES, "*.safetensors"] if weights else _SMALL_FILES
        folder = Path(download(revision=revision, allow_patterns=wanted))
        if weights and not any(folder.glob("*.safetensors")):
            download(revision=folder.name)
    except OSError as error:
        raise SystemExit(str(error).strip().splitlines()[0]) from None
    print(folder)
    return 0
