"""Downloads a model from the hub into its cache, but for the files that an earlier try finished."""

import os
import threading
from contextlib import suppress
from pathlib import Path

COMPLETE = ".sglrig-complete"  # probe/resources.py looks for it
CREATED, FOUND = ".sglrig-created", ".sglrig-found"  # whether `prune` may delete a model's folder


def mark_origin(folder: Path) -> None:
    """Notes, before the first write to a model's folder, whether someone else had made it."""
    if not any(folder.glob(".sglrig-*")):
        mark = FOUND if any(folder.glob("*")) else CREATED
        folder.mkdir(parents=True, exist_ok=True)
        (folder / mark).touch()


def main(model: str, revision: str) -> int:
    from huggingface_hub import snapshot_download
    from huggingface_hub.constants import HF_HUB_CACHE
    from huggingface_hub.utils import disable_progress_bars

    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    token = Path(credentials, "hub-token").read_text().strip() if credentials else None
    folder, done = Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}"), threading.Event()
    mark_origin(folder)
    for leftover in folder.glob("blobs/*.incomplete"):
        leftover.unlink()  # the library never goes on with one
    threading.Thread(target=_report, args=[folder / "blobs", done], daemon=True).start()
    disable_progress_bars()
    # Every file, because offline the library refuses a snapshot that lacks one that is asked for.
    wanted = snapshot_download(model, revision=revision, token=token, dry_run=True)
    print(f"{model} has {sum(file.file_size or 0 for file in wanted) / 1e9:.2f} GB", flush=True)
    if wanted and (borrowed := folder / "snapshots" / wanted[0].commit_hash).is_symlink():
        (folder / f"{COMPLETE}-{borrowed.name}").unlink(missing_ok=True)
        borrowed.unlink()  # it led to another cache, which no longer has these weights
    snapshot = Path(snapshot_download(model, revision=revision, token=token))
    done.set()
    if absent := [file.filename for file in wanted if not (snapshot / file.filename).exists()]:
        raise SystemExit(f"the download stopped before {absent[0]}")
    (folder / f"{COMPLETE}-{snapshot.name}").touch()
    return 0


def _report(blobs: Path, done: threading.Event) -> None:
    while not done.wait(3):
        with suppress(OSError):  # a file is renamed when it is whole
            print(f"{sum(path.stat().st_size for path in blobs.iterdir()) / 1e9:.2f} GB so far", flush=True)
