"""Downloads a model's configuration and tokenizer without its weights, and prints their folder."""

_SMALL_FILES = ["*.json", "*.jinja", "*.py", "*.txt", "*.model", "*.tiktoken"]


def main(model: str, revision: str) -> int:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        hf_hub_download(model, "config.json", revision=revision)
        print(snapshot_download(model, revision=revision, allow_patterns=_SMALL_FILES))
    except OSError as error:
        raise SystemExit(str(error).strip().splitlines()[0]) from None
    return 0
