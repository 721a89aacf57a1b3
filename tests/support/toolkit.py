import shutil
import subprocess

from sglrig.apt import install_packages


def cuda_toolkit(runtime, folder):
    """Lays the runtime's real nvcc, headers and libraries out as NVIDIA's installer does."""
    install_packages([] if shutil.which("g++") else ["g++"])
    (source,) = runtime.glob("lib/*/site-packages/nvidia/cu13")
    (folder / "lib64/stubs").mkdir(parents=True)
    for name in ("bin", "include", "nvvm"):
        (folder / name).symlink_to(source / name)
    for name in ("cudart", "nvrtc"):
        (folder / f"lib64/lib{name}.so").symlink_to(source / f"lib/lib{name}.so.13")
    subprocess.run(
        ["g++", "-shared", "-xc++", "/dev/null", "-o", folder / "lib64/stubs/libcuda.so"], check=True
    )
    return folder
