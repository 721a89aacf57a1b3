"""Enters another cache's snapshot in the workers' own cache, as a link, and changes nothing there."""

import shutil
from pathlib import Path

from sglrig.agent.jobs.download import COMPLETE, mark_origin


def main(model_folder: str, snapshot: str) -> int:
    """Links to one commit, so that a later download by the cache's owner does not change what is served."""
    folder, commit = Path(model_folder), Path(snapshot).name
    link = folder / "snapshots" / commit
    mark_origin(folder)
    link.parent.mkdir(parents=True, exist_ok=True)
    if link.is_symlink():
        link.unlink()
    elif link.exists():  # of a download that did not finish; its files stay under blobs/
        shutil.rmtree(link)
    link.symlink_to(snapshot)
    (folder / f"{COMPLETE}-{commit}").touch()
    return 0
