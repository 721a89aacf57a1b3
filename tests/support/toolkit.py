import shutil
import subprocess

from sglrig.base.apt import install_packages
from sglrig.runtime.packages import unpacked

# The runtime's own nvcc is newer than its headers, which FlashInfer refuses.
COMPILER = ["nvidia-cuda-nvcc==13.0.88", "nvidia-cuda-crt==13.0.88", "nvidia-nvvm==13.0.88"]


def runtimes_cuda(runtime):
    (folder,) = runtime.glob("lib/*/site-packages/nvidia/cu13")
    return folder


def cuda_toolkit(runtime, folder):
    """Lays NVIDIA's real CUDA 13.0 packages out as its installer does."""
    install_packages([] if shutil.which("g++") else ["g++"])
    libraries, compiler = runtimes_cuda(runtime), unpacked(COMPILER) / "nvidia/cu13"
    (folder / "lib64/stubs").mkdir(parents=True)
    shutil.copytree(compiler / "bin", folder / "bin")  # nvcc finds the rest from where it lies
    (folder / "nvvm").symlink_to(compiler / "nvvm")
    (folder / "include").mkdir()
    for header in (libraries / "include").iterdir():
        own = compiler / "include" / header.name
        (folder / "include" / header.name).symlink_to(own if own.exists() else header)
    for name in ("cudart", "nvrtc"):
        (folder / f"lib64/lib{name}.so").symlink_to(libraries / f"lib/lib{name}.so.13")
    for name in ("libcudadevrt.a", "libcudart_static.a"):
        (folder / "lib64" / name).symlink_to(libraries / "lib" / name)
    driver = folder / "lib64/stubs/libcuda.so"
    subprocess.run(["g++", "-shared", "-xc++", "/dev/null", "-o", driver], check=True)
    return folder
