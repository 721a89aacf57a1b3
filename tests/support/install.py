import subprocess
import sys

from uv import find_uv_bin

from tests.support.cli import CHECKOUT


def install(source, folder):
    """Installs sglrig into a venv of its own, and returns the program."""

    def uv(*words):
        subprocess.run([find_uv_bin(), "--quiet", "--system-certs", *words], cwd=folder, check=True)

    if source == "git":
        package = f"git+{_repository(folder / 'repository').as_uri()}"
    else:
        uv("build", "--wheel", "--out-dir", folder, CHECKOUT)
        (package,) = folder.glob("*.whl")
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", "--constraints", CHECKOUT / "requirements-dev.txt", package)
    return folder / "venv/bin/sglrig"


def _repository(folder):
    """The working tree as one commit. The checkout itself may be shallow, and uv cannot clone that."""
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={CHECKOUT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "add", "--all"], cwd=CHECKOUT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--message=Snapshot"], cwd=CHECKOUT, check=True)
    return folder
