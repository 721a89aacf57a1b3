"""Builds the CUDA library once for each target and variant, in a cache that concurrent ranks share."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from sglrig_kernels.home import home, source_hash
from sglrig_kernels.variants import CUDA, Variant

SOURCES = Path(__file__).parent
TARGETS = (80, 86, 89, 90, 120)


class BuildFailed(RuntimeError):
    pass


def built(sm: int, variant: Variant = CUDA) -> Path:
    """The library's path. The first rank to ask builds it, and the others wait for that."""
    library = home() / f"attention-{variant.name}-sm{sm}-{source_hash()}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                compile_library(sm, library.with_suffix(".new"), variant=variant)
                library.with_suffix(".new").rename(library)
    return library


def compile_library(sm: int, output: Path, *flags: str, variant: Variant = CUDA) -> str:
    """Returns what the compiler said."""
    if sm < min(TARGETS):
        raise BuildFailed(f"the CUDA kernel needs sm_{min(TARGETS)} or newer, and this card is sm_{sm}")
    nvcc = find_nvcc()
    argv = [str(nvcc), "-std=c++17", "-O3", "-lineinfo", "--shared", "--compiler-options=-fPIC", *flags]
    argv += [f"-gencode=arch=compute_{sm},code=sm_{sm}", f"-I{SOURCES}", *definitions(variant)]
    argv += [f"-L{nvcc.parent.parent / 'lib'}"]  # where the toolkit from PyPI keeps its runtime
    result = subprocess.run(
        [*argv, "-o", str(output), str(SOURCES / "attention.cu")], capture_output=True, text=True
    )
    if result.returncode:
        raise BuildFailed(
            f"{nvcc} cannot build for sm_{sm} (sm_120 needs CUDA 12.8):\n{result.stderr[-2000:]}"
        )
    return result.stderr


def definitions(variant: Variant) -> list[str]:
    """Returns the compiler's flags that choose the variant in arguments.h."""
    names = ("stages", "blocks_per_sm", "query_rows", "merges", "most_heads")
    return [f"-D{name.upper()}={getattr(variant, name):d}" for name in names]


def find_nvcc() -> Path:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = shutil.which("nvcc", path=os.pathsep.join([str(toolkit), os.environ.get("PATH", "")]))
    if not found:
        raise BuildFailed(
            f"nvcc is neither in {toolkit} nor on the PATH: set CUDA_HOME, or use the backend triton"
        )
    return Path(found)
