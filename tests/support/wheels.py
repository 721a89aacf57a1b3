"""Small wheels, and a git repository of a real SGLang."""

import json
import shutil
import subprocess
import zipfile
from importlib.metadata import Distribution

from sglrig.runtime.packages import stock_tree


def write_wheel(folder, name, version="1.0", code="", requires=(), tag="py3-none-any"):
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", code)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def commit_all(repository):
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-q"], ["add", "-Af"], ["-c", "commit.gpgsign=false", "commit", "-qm", "Change"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def write_checkout(folder, release):
    """Lays a release out as SGLang's repository is, without its Rust. Its version comes from git's tags."""
    stock = stock_tree(release)
    built = shutil.ignore_patterns("__pycache__", "*.so", "_version.py")
    shutil.copytree(stock / "sglang", folder / "python/sglang", ignore=built)
    metadata = Distribution.at(next(stock.glob("*.dist-info")))
    (folder / "python/pyproject.toml").write_text(f"""
[build-system]
requires = ["setuptools", "setuptools-scm"]
[project]
name = "sglang"
dynamic = ["version"]
dependencies = {json.dumps([one for one in metadata.requires if "extra ==" not in one])}
scripts = {{sglang = "{metadata.entry_points["sglang"].value}"}}
[tool.setuptools.packages.find]
include = ["sglang*"]
[tool.setuptools_scm]
root = ".."
version_file = "sglang/_version.py"
""")
