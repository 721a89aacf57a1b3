"""Tries what a worker will need, as its user and inside its unit's sandbox, and judges the results."""

from collections.abc import Iterator
from functools import partial

from sglrig.agent import layout
from sglrig.agent.probe import machine as host_probe
from sglrig.agent.probe import worker as probe
from sglrig.agent.probe.facts import Facts
from sglrig.base.errors import Failed, Problem
from sglrig.host.remote.agent import Agent, Questions, question
from sglrig.host.remote.connection import Connection, LeaseLost
from sglrig.plan import hub
from sglrig.plan.model import Machine, Worker
from sglrig.plan.units import hardening

SECONDS = 240
_DENIED = "Permission denied"


def try_as_workers(connection: Connection, machine: Machine, facts: Facts) -> list[Problem]:
    """Returns what the workers could not do. Until the service user exists, `nobody` takes its place."""
    user, found = layout.USER if facts.system.has_user else "nobody", list[Problem]()
    for worker in machine.workers:
        asked = questions(machine, worker, facts)
        try:
            with connection.private_file(hardening.private_environment(worker)) as private:
                launcher = partial(_python_as_worker, machine, worker, user, connection.python, private)
                seen = Agent(connection, SECONDS, launcher).ask(asked)
        except LeaseLost:
            raise
        except Failed as error:
            message = "systemd cannot start a process in the workers' sandbox"
            hint = "a Proxmox container needs `pct set ID --features nesting=1`. The journal has the cause"
            return [Problem(message, hint, error.problems[0].evidence)]
        found += problems(machine, seen, facts.system.has_user)
    return list(dict.fromkeys(found))


def _python_as_worker(
    machine: Machine, worker: Worker, user: str, python: str, private: str, arguments: list[str]
) -> list[str]:
    return hardening.as_worker(machine.plan, worker, [python, "-I", "-B", *arguments], SECONDS, private, user)


def questions(machine: Machine, worker: Worker, facts: Facts) -> Questions:
    paths, mounted = hardening.inputs(machine.plan, worker), hardening.mounted_inputs(machine.plan, worker)
    snapshots = [hardening.mounted(one.elsewhere) for one in facts.downloaded.values() if one.elsewhere]
    snapshots += [one.snapshot for one in facts.downloaded.values() if one.complete and not one.elsewhere]
    caches = [worker.env[name] for name in hardening.CACHE_VARIABLES if worker.env.get(name)]
    folders = [mounted.get(one, one) for one in paths if one in machine.weights]
    asked = question(host_probe.unreadable, [*folders, *snapshots])
    asked |= question(
        probe.unreadable_files, [mounted.get(one, one) for one in paths if one not in machine.weights]
    )
    asked |= question(probe.unwritable, [*caches, f"{layout.HOME}/.cache"])
    if worker.gpus:
        asked |= question(probe.closed_devices, worker.gpus)
        first = next(one for one in machine.workers if one.env["CUDA_HOME"] == worker.env["CUDA_HOME"])
        if worker == first and facts.cuda.nvcc and "g++" not in facts.missing_packages:
            asked |= question(probe.compile_error, worker.env["CUDA_HOME"], machine.plan.card.sm)
    return asked


def problems(machine: Machine, seen: Facts, has_user: bool) -> Iterator[Problem]:
    who = f"the service user {layout.USER}"
    for what, faults in (("the weights", seen.unreadable), ("the chat template", seen.unreadable_files)):
        for fault in (one.removeprefix(str(layout.MOUNTS)) for one in faults):
            yield Problem(f"{who} cannot read {what}: {fault}", _reading_hint(machine, fault))
    for folder, reason in seen.unwritable.items():
        in_a_home = hardening.is_under(folder, hardening.HOMES)
        if has_user or in_a_home or reason != _DENIED:
            yield Problem(
                f"{who} cannot write the cache {folder}: {reason}",
                f"run `install -d -o {layout.USER}` on it"
                if reason == _DENIED and not in_a_home
                else f"a worker's unit makes /root, /home, /usr and /etc read-only. Remove the variable from "
                f"{machine.plan.file}, or point it elsewhere. "
                "`hub_cache:` names a hub cache that is only read",
            )
    if hub.wanted(machine.plan, machine.workers) and hardening.is_under(
        cache := hub.hub_cache(machine.workers), hardening.PRIVATE_TMP
    ):
        yield Problem(f"{who} could not read the weights in {cache}", _reading_hint(machine, cache))
    if seen.closed_devices:
        yield Problem(
            f"{who} cannot open the cards' device nodes",
            "run `chmod a+rw` on them, and keep that with `options nvidia NVreg_DeviceFileMode=0666` in "
            "/etc/modprobe.d/.\nFor a Proxmox container, add `,mode=0666` to each of its devN entries",
            "\n".join(seen.closed_devices),
        )
    if seen.compile_error:
        yield Problem(
            f"{who} cannot compile and link a CUDA file for sm_{machine.plan.card.sm}",
            _compiler_hint(seen.compile_error),
            "\n".join(line[:300] for line in seen.compile_error.splitlines()[:8]),
        )


def _reading_hint(machine: Machine, fault: str) -> str:
    if hardening.is_under(fault.partition(": ")[0], hardening.PRIVATE_TMP):
        return "a worker's unit has a /tmp and a /var/tmp of its own (PrivateTmp): move them, as to /models"
    if fault.endswith(_DENIED):
        return (
            "the files must be readable by all (`chmod -R a+rX`), and outside /root and /home so must each "
            "folder above them.\nIf the path is a link into /root or /home, name its target instead"
        )
    return (
        f"in {machine.plan.file}, name the folder on the host that holds config.json, or a hub id. "
        "It may not link into /tmp, which a worker's unit hides"
    )


def _compiler_hint(said: str) -> str:
    if "exception specification" in said:
        return (
            "this toolkit is too old for the host's glibc: install a newer one, and set CUDA_HOME under env"
        )
    if "unsupported GNU version" in said or "concepts" in said or "c++20" in said:
        return "install a g++ that has C++20 and that nvcc supports, and set NVCC_CCBIN and CXX under env"
    return "install the whole cuda-toolkit-13, with its nvrtc, or set CUDA_HOME under env"
