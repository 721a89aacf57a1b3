"""Binds a service to a runtime's folder, the same way for `run` and for systemd."""

from pathlib import Path

from sglrig.plan import Service

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def command(service: Service, runtime: Path, bundle: Path) -> list[str]:
    if service.stand_in:
        return [str(runtime / "bin/python"), "-m", "sglrig_stand_in", *service.argv[2:]]
    own = [str(runtime / "bin" / service.argv[0]), *service.argv[1:]]
    return onhost(runtime, bundle, "router", service.door.model_dump_json(), *own) if service.door else own


def onhost(runtime: Path, bundle: Path, module: str, *arguments: str) -> list[str]:
    return [str(runtime / "bin/python"), str(bundle), module, *arguments]


def environment(service: Service, runtime: Path, path: str = SYSTEM_PATH) -> dict[str, str]:
    # SGLang compiles kernels as it runs, with the runtime's ninja and the toolkit's nvcc.
    cuda = [f"{service.env['CUDA_HOME']}/bin"] if "CUDA_HOME" in service.env else []
    return {"PATH": ":".join([str(runtime / "bin"), *cuda, path]), **service.env}
