"""Puts the launches that were found together as a host file's keys."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from sglrig.base.errors import Refused
from sglrig.host.importing.flags import parse_flags
from sglrig.host.importing.launch import Launch
from sglrig.host.importing.notes import Notes, Weight
from sglrig.host.importing.settings import kept_flags, kept_variables, weight_of
from sglrig.host.importing.sources import Found
from sglrig.host.importing.unknown import RUNNING_HOST, UNKNOWN
from sglrig.host.importing.workers import ImportedWorker, read_worker
from sglrig.plan import ROOTS_HUB_CACHE, guards, plan_of, values
from sglrig.plan.cards import card_as_yaml
from sglrig.plan.catalog import release_for
from sglrig.plan.files import profiles_by_name, sources_of
from sglrig.plan.memory import chunk_that_fits
from sglrig.plan.schema import DEFAULT_SGLANG
from sglrig.plan.services import worker_flags

Document = dict[str, Any]
_NAME = Path("the imported host")


def host_file(found: Found, ssh: str, card: object) -> tuple[Document, list[str]]:
    """Returns keys that pass `plan`, and the notes. Without `card`, it is the one that the host reports."""
    notes = found.notes
    workers = [read_worker(one, found.cards, notes) for one in found.launches if one.program == "sglang"]
    if not workers:
        raise Refused(
            "found no command that starts an SGLang server",
            f"name the units and the scripts that they call, or {RUNNING_HOST}",
            "\n".join(notes.ordered()),
        )
    first = workers[0]
    if other := next((one for one in workers if one.model != first.model), None):
        raise Refused(
            f"{first.launch.origin.name} serves {first.model}, and {other.launch.origin.name} {other.model}",
            "an import takes one model: import each one's files apart, then join the host files' workers",
        )
    on_cpu = not any(group for worker in workers for group in worker.groups)
    for gpu in found.cards:
        if card is None and gpu.index in first.groups[0]:
            card = card_value(card_as_yaml(gpu.name, gpu.memory_mib, gpu.sm))
    if card is None and not on_cpu:
        raise Refused("the card is not known", "name it, as in --card rtx-a6000")
    document: Document = {"ssh": ssh, "card": "cpu" if on_cpu else card, "profile": _profile(first, notes)}
    release = release_for(profiles_by_name()[document["profile"]]) if document["profile"] else DEFAULT_SGLANG
    document |= {"model": first.model, "sglang": release}
    document["hub_cache"] = _hub_cache(first, notes)
    document["workers"] = [
        {"role": one.role, "gpus": group, "args": dict(one.args), "env": dict(one.env)}
        for one in workers
        for group in one.groups
    ]
    document["router"] = _router([one for one in found.launches if one.program == "smg"], workers, notes)
    document["replaces"] = _replaces(found.launches, notes)
    _drop_what_the_plan_decides(document, notes)
    _reconcile_with_the_profile(document, first, notes)
    document = _tidy(_hoisted(document))
    plan_of(sources_of(_as_typed(document), _NAME))
    return document, notes.ordered()


def card_value(typed: str) -> object:
    """Returns a known card's name, or the keys that describe another."""
    try:
        keys = yaml.load(typed, Loader=yaml.BaseLoader)
        card = values.card(keys)
    except yaml.YAMLError:
        raise Refused(
            f"--card is {typed!r}", "write a name, or '{name: L40S, memory_gb: 48, sm: 89}'"
        ) from None
    except values.BadValue as error:
        raise Refused(f"--card {error}", error.help) from None
    return card if isinstance(card, str) else card.model_dump(include={"name", "memory_gb", "sm"})


def _hub_cache(worker: ImportedWorker, notes: Notes) -> str | None:
    if worker.model.startswith("/") or worker.hub_cache == ROOTS_HUB_CACHE:
        return None
    if worker.hub_cache is None or UNKNOWN in worker.hub_cache:
        notes.add(
            "cannot tell where the host keeps the weights: set hub_cache, or a deploy downloads them again"
        )
        return None
    return worker.hub_cache


def _profile(worker: ImportedWorker, notes: Notes) -> str | None:
    """Picks the profile with the longest model name that the path, the served name or a parser matches."""
    clues = [worker.model, *(worker.args.get(flag) for flag in ("served-model-name", "quantization"))]
    text = _letters(" ".join(map(str, filter(None, clues)))).replace("modeloptfp4", "nvfp4")
    if worker.args.get("tool-call-parser") == "deepseekv4" and "v4pro" not in text:
        text += "deepseekv4flash"
    parts = {
        name: PurePosixPath(profile.model).name.split("-")
        for name, profile in profiles_by_name().items()
        if profile.trained and not profile.scripted
    }
    fitting = [name for name in parts if all(_letters(part) in text for part in parts[name])]
    name = max(fitting, key=lambda name: len(parts[name]), default=None)
    notes.add(
        f"chose the profile {name}" if name else "no profile fits this model, so a deploy chooses its parsers"
    )
    return name


def _letters(text: str) -> str:
    # A snapshot's commit would hold any short number, and V4.1 must not read as V4.
    return re.sub(r"[0-9a-f]{40}|[^a-z0-9]", "", re.sub(r"v4[._]?([1-9])(?![0-9])", r"v\1of4", text.lower()))


def _router(routers: Sequence[Launch], workers: Sequence[ImportedWorker], notes: Notes) -> Document:
    if len(routers) > 1:
        raise Refused(
            f"found {len(routers)} routers, and a host has one", "import one stack's files at a time"
        )
    if routers:
        flags = parse_flags("smg", routers[0].words, notes)
        port, host = "".join(flags.pop("port", ["30000"])), "".join(flags.get("host", ["0.0.0.0"]))
        router = {"args": kept_flags(routers[0], flags, notes), "env": kept_variables(routers[0], notes)}
        # A script's exports reach its router too, and mean nothing to it.
        router["env"] = {
            name: text for name, text in router["env"].items() if name not in workers[0].launch.env
        }
    else:
        port, host, router = (
            workers[0].port,
            workers[0].args.get("host", "127.0.0.1"),
            {"args": {}, "env": {}},
        )
        notes.add("there was no router, so the router takes the first worker's port", Weight.ROUTINE)
    container = (routers[0] if routers else workers[0].launch).origin.container
    if container and not container.shares_the_network:
        if not (published := container.published(port)):
            notes.add("the container does not publish its server's port: check router.port")
        host, port = published or ("127.0.0.1", port)
    if not (port.isdecimal() and len(port) < 6 and int(port) >= 1024):
        notes.add("dropped the clients' port: it is not spelt out, or is below 1024. The router takes 30000")
        port = "30000"
    if host not in ("127.0.0.1", "localhost"):
        notes.add(
            "the old server listened on the network: for that, add `expose: true` and `tls` under router"
        )
    return {"port": port} | router


def _replaces(launches: Sequence[Launch], notes: Notes) -> list[str]:
    units = list(dict.fromkeys(launch.origin.unit for launch in launches if launch.origin.unit))
    for template in (unit for unit in units if "@." in unit):
        notes.add(f"{template} is a template: list its instances under replaces")
    return [unit for unit in units if "@." not in unit]


def _drop_what_the_plan_decides(document: Document, notes: Notes) -> None:
    sources = sources_of(_as_typed(_tidy(document)), _NAME)
    sections = [
        (own, guards.refused_for_a_worker(worker, sources))
        for own, worker in zip(document["workers"], sources.host.workers, strict=True)
    ]
    for own, refused in [*sections, (document["router"], guards.refused_for_the_router(sources.host.router))]:
        for key, (why, _) in refused:
            kind, _, name = key.partition(".")
            own[kind].pop(name, None)
            notes.add(
                f"dropped {'--' if kind == 'args' else ''}{name}: it {why}", weight_of(name) or Weight.ROUTINE
            )


def _reconcile_with_the_profile(document: Document, first: ImportedWorker, notes: Notes) -> None:
    """Lets the launch overrule the profile.

    What runs today is better evidence than a profile, which only fills what the launch leaves open.
    """
    sources = sources_of(_as_typed(_tidy(document)), _NAME)
    named = next(
        (
            own["args"]["served-model-name"]
            for own in document["workers"]
            if "served-model-name" in own["args"]
        ),
        None,
    )
    if named is None:
        notes.add(f"served-model-name is {first.name}, which is what clients ask for today", Weight.ROUTINE)
    for own, worker in zip(document["workers"], sources.host.workers, strict=True):
        args = own["args"]
        args.setdefault("served-model-name", named or first.name)
        for name, given in sources.profile.args.items():
            if name.startswith("speculative-") and given and name not in args:
                args[name] = False
                notes.add(f"turned off the profile's {name}, which the launch does not have", Weight.ROUTINE)
            elif given and name not in args and document["profile"]:
                notes.add(f"the profile adds --{name}{'' if given is True else f' {given}'}", Weight.ROUTINE)
        if chunk := chunk_that_fits(sources, worker):
            was = worker_flags(sources, worker).get("chunked-prefill-size")
            notes.add(
                f"lowered chunked-prefill-size from {was} to {chunk}: a long prompt would exhaust the card"
            )
            args["chunked-prefill-size"] = str(chunk)


def _hoisted(document: Document) -> Document:
    """Moves what all the workers share to the top of the file."""
    workers, shared = document["workers"], {}
    for kind in ("args", "env"):
        shared[kind] = {
            name: given
            for name, given in workers[0][kind].items()
            if all(one[kind].get(name) == given for one in workers)
        }
        for worker in workers:
            worker[kind] = {name: given for name, given in worker[kind].items() if name not in shared[kind]}
    last = {key: document[key] for key in ("workers", "router", "replaces")}
    return {key: given for key, given in document.items() if key not in last} | shared | last


def _tidy(section: Document) -> Document:
    """Leaves out the keys that have nothing."""
    kept = {key: given for key, given in section.items() if given}
    if "workers" in kept:
        kept |= {"workers": list(map(_tidy, kept["workers"])), "router": _tidy(kept["router"])}
    return kept


def _as_typed(given: Any) -> Any:
    """Converts a value to what the reader of host files would give: every scalar is text."""
    if isinstance(given, dict):
        return {key: _as_typed(one) for key, one in given.items()}
    return list(map(_as_typed, given)) if isinstance(given, list) else str(given)
