"""Reads a worker's model, role and cards from its launch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from posixpath import join, normpath
from typing import Any

from sglrig.agent.probe.facts import Gpu
from sglrig.base.errors import Refused
from sglrig.host.importing.flags import ImportedFlags, parse_flags
from sglrig.host.importing.launch import UNKNOWN, Launch, program_name
from sglrig.host.importing.settings import kept_flags, kept_variables
from sglrig.plan.values import HUB_ID, MAX_GPU

_SPELL_IT_OUT = "write the value into the file, add the unit that calls it, or import the running host"
_CONTAINERS = ("docker", "podman")


@dataclass
class ImportedWorker:
    launch: Launch
    model: str
    name: str  # what its clients ask for
    hub_cache: str
    port: str
    role: str
    groups: list[list[int]]  # the cards of each data-parallel replica; one empty list on the CPU
    args: dict[str, Any]
    env: dict[str, str]


def read_worker(launch: Launch, cards: Sequence[Gpu], notes: list[str]) -> ImportedWorker:
    flags = parse_flags("sglang", launch.words, notes)
    if (typed := "".join(flags.pop("model-path", [UNKNOWN]))) == "" or UNKNOWN in typed:
        raise Refused(f"{launch.origin.name}: cannot tell which model it serves", _SPELL_IT_OUT)
    role = _text(launch, flags, "disaggregation-mode", "null")
    worker = ImportedWorker(
        launch,
        model=typed if HUB_ID.fullmatch(typed) else _on_the_host(launch, typed),
        name=typed,
        hub_cache=_hub_cache(launch, flags),
        port="".join(flags.get("port", ["30000"])),
        role="both" if role == "null" else role,
        groups=_groups(launch, flags, cards, notes),
        args=kept_flags(launch, flags, notes),
        env=kept_variables(launch.env, notes),
    )
    for wrapper in {"numactl", "taskset", *_CONTAINERS} & set(map(program_name, launch.wrappers)):
        why = (
            "the runtime takes its place. Check router.port"
            if wrapper in _CONTAINERS
            else "SGLang binds each rank itself"
        )
        notes.append(f"dropped {wrapper}: {why}")
    return worker


def _text(launch: Launch, flags: ImportedFlags, name: str, default: str) -> str:
    text = "".join(flags.get(name, [default]))
    if UNKNOWN in text or not text:
        raise Refused(f"{launch.origin.name}: cannot tell the value of --{name}", _SPELL_IT_OUT)
    return text


def _number(launch: Launch, flags: ImportedFlags, name: str, default: int) -> int:
    text = _text(launch, flags, name, str(default))
    if not (re.fullmatch(r"[0-9]{1,3}", text) and default <= int(text) <= MAX_GPU):
        raise Refused(
            f"{launch.origin.name}: --{name} is {text!r}", f"it takes a number from {default} to {MAX_GPU}"
        )
    return int(text)


def _groups(launch: Launch, flags: ImportedFlags, cards: Sequence[Gpu], notes: list[str]) -> list[list[int]]:
    if flags.get("device") == ["cpu"]:
        return [[]]
    name = launch.origin.name
    for flag in ("pp-size", "nnodes"):
        if _number(launch, flags, flag, 1) > 1:
            raise Refused(
                f"{name} has --{flag}, and a worker of sglrig's has only tensor parallelism", "use --tp"
            )
    size, step = _number(launch, flags, "tp-size", 1), _number(launch, flags, "gpu-id-step", 1)
    replicas = 1 if "enable-dp-attention" in flags else _number(launch, flags, "dp-size", 1)
    if replicas > 1:
        notes.append(f"--dp-size {replicas} is written as {replicas} workers")
    visible = _visible(launch, cards)
    used = visible[_number(launch, flags, "base-gpu-id", 0) :: step][: size * replicas]
    if len(used) < size * replicas:
        raise Refused(
            f"{name} needs {size * replicas} cards, and sees {len(used)}", "correct CUDA_VISIBLE_DEVICES"
        )
    return [used[start : start + size] for start in range(0, len(used), size)]


def _visible(launch: Launch, cards: Sequence[Gpu]) -> list[int]:
    in_container = re.search(r"device=([\w,-]+)", " ".join(launch.wrappers))
    typed = launch.env.get("CUDA_VISIBLE_DEVICES") or (in_container and in_container[1])
    if not typed:
        return list(range(MAX_GPU + 1))
    numbers = []
    for word in typed.replace(",", " ").split():
        by_uuid = [card.index for card in cards if card.uuid.startswith(word)]
        if not (re.fullmatch(r"[0-9]{1,3}", word) or len(by_uuid) == 1):
            raise Refused(
                f"{launch.origin.name}: cannot tell the cards' numbers from CUDA_VISIBLE_DEVICES",
                _SPELL_IT_OUT,
            )
        numbers.append(int(word) if word.isdecimal() else by_uuid[0])
    return numbers


def _hub_cache(launch: Launch, flags: ImportedFlags) -> str:
    env = launch.env
    caches = env.get("XDG_CACHE_HOME") or f"{launch.origin.home}/.cache"
    named = [
        "".join(flags.get("download-dir", [])),
        env.get("HF_HUB_CACHE"),
        env.get("HUGGINGFACE_HUB_CACHE"),
    ]
    return _on_the_host(
        launch, next(filter(None, named), f"{env.get('HF_HOME') or f'{caches}/huggingface'}/hub")
    )


def _on_the_host(launch: Launch, typed: str) -> str:
    """Returns the full path, and through a container's volumes if it is in one."""
    path = normpath(join(launch.origin.folder, re.sub(r"^~(?=/)", lambda _: launch.origin.home, typed)))
    for option, volume in pairwise(launch.wrappers):
        outside, inside, *_ = *volume.split(":"), ""
        if option in ("-v", "--volume") and inside and f"{path}/".startswith(f"{normpath(inside)}/"):
            return normpath(outside) + path.removeprefix(normpath(inside))
    return path
