"""Finds and reads a host file and its profile."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sglrig.base.errors import Refused
from sglrig.base.paths import HOSTS, PROFILES
from sglrig.plan import values
from sglrig.plan.cards import CARDS
from sglrig.plan.checkpoint import assumed_profile
from sglrig.plan.custom import read_custom
from sglrig.plan.document import read_document, read_key
from sglrig.plan.model import AMPERE_SM, AMPERE_SWITCH, LOOPBACK, MAIN, NO_PROFILE, Card, HostRef
from sglrig.plan.schema import AmpereSection, HostFile, Profile, Section, WorkerSection, validate
from sglrig.runtime.custom import Custom
from sglrig.runtime.patching.series import find_series

_SUFFIXES = (".yml", ".yaml")


@dataclass(frozen=True)
class Sources:
    host: HostFile
    host_path: Path
    profile: Profile
    profile_path: Path  # the host file's, if that names no profile
    assumptions: tuple[str, ...] = ()
    indices: tuple[int, ...] = ()  # of the workers that serve this profile and model, if not all do

    @property
    def workers(self) -> dict[int, WorkerSection]:
        """Returns this model's workers, by their place in the file."""
        return {index: self.host.workers[index] for index in self.indices or range(len(self.host.workers))}

    @property
    def profile_name(self) -> str:
        return NO_PROFILE if self.host.profile is None else self.profile_path.stem

    @property
    def profile_is_shipped(self) -> bool:
        return self.profile_path.parent == PROFILES

    @cached_property
    def custom(self) -> Custom:
        return read_custom(self.host.sglang, self.host.patches, self.host.packages, self.host_path)

    @property
    def sglang(self) -> str:
        """Returns the release's number, or the name of the commit or the wheel."""
        return self.custom.source.name if self.custom.source else str(self.host.sglang)

    @cached_property
    def has_middleware(self) -> bool:
        """Whether the workers can open an envelope, and log each request by its id."""
        series = find_series(self.sglang)  # a commit gets its own when it is deployed
        return series is None or any(one.name == "whole-requests.patch" for one in series.patches)

    @property
    def card(self) -> Card:
        return _card_of(self.host)

    @property
    def takes_ampere_route(self) -> bool:
        return self.profile.sparse_mla and _is_as_ampere(self.host)

    def machine(self, worker: WorkerSection) -> str:
        return MAIN if worker.ssh in (None, self.host.ssh) else str(worker.ssh)

    @property
    def spans_machines(self) -> bool:
        return any(map(self.machine, self.host.workers))

    def address(self, machine: str) -> str:
        """Returns a machine's address.

        A stack on one machine stays on loopback. One worker's address serves for its whole machine.
        """
        named = [worker.address for worker in self.host.workers if self.machine(worker) == machine]
        candidates = [self.host.address, *named] if machine == MAIN else named
        return next(filter(None, candidates), LOOPBACK) if self.spans_machines else LOOPBACK


def _card_of(host: HostFile) -> Card:
    return CARDS[host.card] if isinstance(host.card, str) else host.card


def _is_as_ampere(host: HostFile) -> bool:
    return _card_of(host).sm in AMPERE_SM or host.env.get(AMPERE_SWITCH) == "1"


def read_sources(host: str, ssh: str | None) -> Sources:
    host_path = _host_path(host)
    override = {} if ssh is None else {"ssh": _ssh_target(ssh, "--ssh")}
    return sources_of(read_document(host_path) | override, host_path)


def read_ref(host: str, ssh: str | None) -> HostRef:
    """Reads a host file's `ssh` alone, however broken the rest of it is."""
    path = _host_path(host)
    if ssh is None or not path.exists():
        target = _ssh_target(read_key(path, "ssh"), f"{path}: ssh")
    else:
        target = _ssh_target(ssh, "--ssh")
    return HostRef(host=path.stem, file=str(path), ssh=target)


def _host_path(host: str) -> Path:
    path = _locate(host, HOSTS, Path(), "there is no host")
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _ssh_target(typed: object, where: str) -> str:
    try:
        return values.ssh_target(typed)
    except values.BadValue as error:
        raise Refused(f"{where} {error}", error.help) from None


def sources_of(document: dict[str, Any], host_path: Path) -> Sources:
    """Validates a host file's keys, and reads its profile or else assumes one."""
    host_file = validate(HostFile, document, host_path)
    if not (host_file.profile or host_file.model) and all(one.names_a_model for one in host_file.workers):
        return with_model(host_file, host_path, host_file.workers[0], "workers[0].")
    return with_model(host_file, host_path, host_file)


def with_model(
    host_file: HostFile, host_path: Path, naming: HostFile | WorkerSection, key: str = ""
) -> Sources:
    """Returns the sources for the profile and the model that the file, or one of its workers, names."""
    host_file = host_file.model_copy(update={"profile": naming.profile, "model": naming.model})
    if host_file.profile is None:
        if host_file.model is None:
            raise Refused(
                f"{host_path}: profile is missing",
                "add it, as in `profile: qwen3.6-27b`, or name any checkpoint with `model:`",
            )
        profile, assumptions = assumed_profile(host_file.model, host_path)
        return Sources(host_file, host_path, profile, host_path, assumptions)
    profile_path = _locate(
        host_file.profile, PROFILES, host_path.parent, f"{host_path}: {key}profile: there is no profile"
    )
    document = _extended(profile_path, _is_as_ampere(host_file))
    return Sources(host_file, host_path, validate(Profile, document, profile_path), profile_path)


def shipped_profiles() -> list[Profile]:
    """Lists the shipped profiles. A profile comes before those that extend it."""
    return list(profiles_by_name().values())


def profiles_by_name() -> dict[str, Profile]:
    paths = sorted(PROFILES.glob("*.yml"), key=lambda path: path.stem)
    return {path.stem: validate(Profile, _extended(path), path) for path in paths}


def _locate(name: str, shipped: Path, beside: Path, missing: str) -> Path:
    """Returns a shipped file by its name, or the user's own by its path."""
    known = {path.stem: path for path in sorted(shipped.glob("*.yml"))}
    if name.strip().lower() in known:
        return known[name.strip().lower()]
    if "/" in name or name.endswith(_SUFFIXES) or (beside / name[:255]).is_file():
        return beside / (Path.home() / name[2:] if name.startswith("~/") else name)
    raise Refused(
        f"{missing} named {name!r}", f"{values.suggestion(name, known)} (or give the path of a file)"
    )


def _extended(path: Path, on_ampere: bool = False, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Returns a profile laid over the one that it `extends`, and perhaps under its own `on_ampere`."""
    if path.resolve() in children:
        raise Refused(f"{path}: extends leads back to this file", "break the circle")
    document = read_document(path)
    parent = document.pop("extends", None)
    if on_ampere and (own := document.pop("on_ampere", None)):
        validate(AmpereSection, own, path)
        document = _laid_over(document, own, path)
    if parent is None:
        return document
    parent_path = _locate(str(parent), PROFILES, path.parent, f"{path}: extends: there is no profile")
    base = _extended(parent_path, on_ampere, (*children, path.resolve()))
    validate(Profile, base, parent_path)
    return _laid_over(base, document, path)


def _laid_over(base: dict[str, Any], document: dict[str, Any], path: Path) -> dict[str, Any]:
    """Merges flags, variables and candidates. Other keys replace."""
    for one in (base, document):
        validate(Section, {key: one.get(key) for key in Section.model_fields}, path)
    own = document.get("candidates") or {}
    return (
        base
        | document
        | {
            "args": _by_flag(base.get("args")) | _by_flag(document.get("args")),
            "env": (base.get("env") or {}) | (document.get("env") or {}),
            "candidates": (base.get("candidates") or {}) | own if isinstance(own, dict) else own,
        }
    )


def _by_flag(args: dict[str, Any] | None) -> dict[str, Any]:
    return dict(zip(values.flags(args or {}), (args or {}).values(), strict=True))
