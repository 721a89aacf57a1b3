"""The probe's questions that are asked as a worker, inside its unit's sandbox."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from sglrig.agent.protocol import remote

_KERNEL = """
#include <cmath>
#include <concepts>
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <nvrtc.h>
static_assert(CUDART_VERSION / 10 == __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__,
              "FlashInfer needs nvcc and the toolkit's headers to be of one version");
template <std::floating_point T> __global__ void root(T *x) { x[threadIdx.x] = rsqrtf(x[threadIdx.x]); }
extern "C" int launch(float *x, int *version) {
  root<<<1, 32>>>(x);
  return nvrtcVersion(version, version + 1) + cudaGetLastError();
}
"""


@remote
def unreadable_files(paths: list[str]) -> list[str]:
    return _refusals(paths, os.O_RDONLY)


@remote
def closed_devices(cards: list[int], root: str = "/") -> list[str]:
    """Returns the device nodes that exist and cannot be opened.

    A card's minor number may differ from its index.
    """
    # Like nvidia-smi's numbers, these folders go by the PCI address.
    known = sorted(Path(root).glob("proc/driver/nvidia/gpus/*/information"))
    minors = [minor for path in known for minor in re.findall(r"Device Minor:\s+(\d+)", path.read_text())]
    present = [minor for minor in minors if Path(root, f"dev/nvidia{minor}").exists()]
    own = [present[card] if card < len(present) else card for card in cards]
    nodes = [Path(root, f"dev/nvidia{name}") for name in ("ctl", "-uvm", *own)]
    return _refusals([str(node) for node in nodes if node.exists()], os.O_RDWR)


def _refusals(paths: list[str], mode: int) -> list[str]:
    found = []
    for path in paths:
        try:
            os.close(os.open(path, mode))
        except OSError as error:
            found.append(f"{path}: {error.strerror}")
    return found


@remote
def unwritable(folders: list[str]) -> dict[str, str]:
    """Tries a nameless file in each folder, or in the nearest one above it that exists."""
    found = {}
    for folder in folders:
        try:
            nearest = next(one for one in (Path(folder), *Path(folder).parents) if one.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            found[folder] = error.strerror or str(error)
    return found


@remote
def compile_error(cuda_home: str, sm: int) -> str:
    """Compiles and links one kernel, with the standard and the libraries that SGLang and FlashInfer use."""
    target = f"{sm}a" if sm >= 90 else sm
    nvcc = [f"{cuda_home}/bin/nvcc", "-std=c++20", f"-gencode=arch=compute_{target},code=sm_{target}"]
    libraries = [f"-L{cuda_home}/lib64", f"-L{cuda_home}/lib64/stubs", "-lcudart", "-lcuda", "-lnvrtc"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cu").write_text(_KERNEL)
        for argv in (
            [*nvcc, "--compiler-options=-fPIC", "-c", "probe.cu", "-o", "probe.o"],
            [os.environ.get("CXX", "c++"), "-shared", "probe.o", *libraries, "-o", "probe.so"],
        ):
            try:
                result = subprocess.run(argv, cwd=folder, capture_output=True, errors="replace", timeout=100)
            except (OSError, subprocess.TimeoutExpired) as error:
                return str(error)
            if result.returncode:
                return (result.stderr + result.stdout).strip() or f"{argv[0]} exited with {result.returncode}"
    return ""


@remote
def certificate_fault(cert: str, key: str) -> str:
    """Loads the pair as the proxy will."""
    import ssl  # a host's Python may lack it, and only a host with TLS needs it

    for refusal in _refusals([cert, key], os.O_RDONLY):
        return refusal
    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(cert, key, password="")
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            return f"{key} is not the key of {cert}"
        return f"{cert} and {key} are not a PEM certificate and its key without a password: {error}"
    return ""
