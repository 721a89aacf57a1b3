import subprocess
import sys

from uv import find_uv_bin

from tests.support.cli import CHECKOUT


def install(source, folder):
    """Installs sglrig into a venv of its own, and returns the program. A git URL gives what is committed."""

    def uv(*words):
        subprocess.run([find_uv_bin(), "--quiet", "--system-certs", *words], cwd=folder, check=True)

    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", folder, CHECKOUT)
        (package,) = folder.glob("*.whl")
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", "--constraints", CHECKOUT / "requirements-dev.txt", package)
    return folder / "venv/bin/sglrig"
