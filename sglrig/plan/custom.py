"""Reads a host file's `sglang`, `patches` and `packages`, and hashes the files that they name."""

import hashlib
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from sglrig.base.errors import Refused
from sglrig.plan.values import BadValue, suggestion, text, version
from sglrig.runtime.custom import Custom, GitCommit, OwnPatch, Wheel
from sglrig.runtime.patching.own import CARRIED_FROM, read_patch

MAX_PATCH_BYTES = 20_000_000
COMMIT = re.compile(r"[0-9a-f]{7,40}")
_SOURCES = "write it as in 0.5.23, {git: URL, ref: COMMIT} or {wheel: FILE}"
_SHORTEST_TOKEN = 20  # a shorter user in a URL is taken for a login
_SCP_STYLE = re.compile(r"[^/]+:")

Source = str | dict[str, str]


def sglang(value: object) -> Source:
    """Returns a release's number, or the keys of a commit or of a wheel."""
    if not isinstance(value, dict):
        return version(value)
    if unknown := [key for key in value if key not in ("git", "ref", "wheel")]:
        raise BadValue(f"has the unknown key {unknown[0]}", suggestion(unknown[0], ("git", "ref", "wheel")))
    keys = {key: text(typed).strip() for key, typed in value.items() if typed}
    if keys.keys() == {"wheel"}:
        return keys
    if keys.keys() != {"git", "ref"}:
        raise BadValue(f"has {' and '.join(keys) or 'no key'}", _SOURCES)
    url = _without_password(keys["git"].removeprefix("git+"))
    if not COMMIT.fullmatch(keys["ref"].lower()):
        raise BadValue(
            f"has the ref {keys['ref']!r}, which is not a commit's hash",
            "a branch or a tag can move. `git ls-remote URL NAME` prints the commit that it names today",
        )
    return {"git": url, "ref": keys["ref"].lower()}


def paths(value: object) -> list[str]:
    return [text(item).strip() for item in (value if isinstance(value, list) else [value])]


def packages(value: object) -> list[str]:
    """Returns each requirement in one spelling, and each wheel's path as it was typed."""
    by_name: dict[str, str] = {}
    for typed in paths(value):
        name, package = _package(typed)
        if name == "sglang":
            raise BadValue(f"has {typed}, which is SGLang itself", "name it with the key `sglang`")
        if by_name.setdefault(name, package) != package:
            raise BadValue(f"names {name} twice", "keep one of them")
    return list(by_name.values())


def read_custom(source: Source, patches: list[str], packages: list[str], host_path: Path) -> Custom:
    """A relative path starts at the host file's folder."""
    origin: GitCommit | Wheel | None = None
    if isinstance(source, dict) and "wheel" in source:
        origin = _wheel(source["wheel"], host_path, "sglang.wheel")
        if _project(origin.path) != "sglang":
            raise Refused(f"{host_path}: sglang.wheel: {origin.path} is no wheel of sglang", _SOURCES)
    elif isinstance(source, dict):
        is_local = not _SCP_STYLE.match(source["git"])
        origin = GitCommit(
            git=str(_beside(source["git"], host_path)) if is_local else source["git"], ref=source["ref"]
        )
    files = dict.fromkeys(path for typed in patches for path in _patch_files(typed, host_path))
    return Custom(
        source=origin,
        patches=[_patch(path, origin.name if origin else str(source), host_path) for path in files],
        packages=[_wheel(one, host_path, "packages") if _is_file(one) else one for one in packages],
    )


def carried_copy(original: Path, sglang: str) -> tuple[Path, str]:
    """Returns where an upgrade writes a patch for another SGLang, and the line that opens that copy."""
    digest = hashlib.sha256(read_patch(original)).hexdigest()
    return original.parent / sglang / original.name, f"{CARRIED_FROM}: {digest}\n"


def _is_file(package: str) -> bool:
    return package.endswith(".whl") and "://" not in package


def _package(typed: str) -> tuple[str, str]:
    if _is_file(typed) or re.fullmatch(r"https?://\S+\.whl", typed):
        if not (name := _project(unquote(typed))):
            raise BadValue(
                f"has {typed}, which is not named as a wheel is", "keep the name that its build gave it"
            )
        return name, typed if _is_file(typed) else f"{name} @ {_without_password(typed)}"
    hint = "write it as in flashinfer-python==0.7.3, or give a wheel's path or URL"
    try:
        requirement = Requirement(typed)
    except InvalidRequirement:
        raise BadValue(f"has {typed!r}, which is neither a requirement nor a wheel", hint) from None
    if requirement.url and not _without_password(requirement.url).startswith(("http://", "https://")):
        raise BadValue(f"has {typed}, which cannot be locked by its hash", f"build a wheel of it, and {hint}")
    requirement.name = canonicalize_name(requirement.name)
    return requirement.name, str(requirement)


def _project(wheel: str) -> str | None:
    try:
        return parse_wheel_filename(Path(wheel).name)[0]
    except InvalidWheelFilename:
        return None


def _without_password(url: str) -> str:
    parts = urlsplit(url)
    if parts.password or len(parts.username or "") >= _SHORTEST_TOKEN:
        raise BadValue(
            "has a password or a token in its URL, which the host would keep",
            "use SSH, or a credential helper",
        )
    return url


def _beside(typed: str, host_path: Path) -> Path:
    return (host_path.parent / (Path.home() / typed[2:] if typed.startswith("~/") else typed)).absolute()


def _unreadable(host_path: Path, key: str, error: OSError) -> Refused:
    return Refused(
        f"{host_path}: {key}: {error.filename}: {error.strerror}",
        "name a file on this machine. A relative path starts at the host file's folder",
    )


def _wheel(typed: str, host_path: Path, key: str) -> Wheel:
    path = _beside(typed, host_path)
    try:
        with path.open("rb") as file:
            return Wheel(path=str(path), sha256=hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise _unreadable(host_path, key, error) from None


def _patch_files(typed: str, host_path: Path) -> list[Path]:
    """A folder gives its patches in the order of its `series` file, as quilt does, or else of their names."""
    path = _beside(typed, host_path)
    if not path.is_dir():
        return [path]
    if (path / "series").is_file():
        lines = (path / "series").read_text("utf-8-sig").splitlines()
        found = [path / name for line in lines if (name := line.partition("#")[0].strip())]
    else:
        found = sorted(
            (one for one in path.glob("[!.]*") if one.suffix.lower() in (".patch", ".diff")),
            key=lambda one: re.sub(r"\d+", lambda number: number[0].zfill(20), one.name),
        )
    if not found:
        raise Refused(
            f"{host_path}: patches: {path} holds no .patch or .diff file", "add one, or remove the line"
        )
    return found


def _patch(original: Path, sglang: str, host_path: Path) -> OwnPatch:
    """Takes the copy that an upgrade carried to this SGLang, unless the original has changed since."""
    try:
        if original.stat().st_size > MAX_PATCH_BYTES or not original.is_file():
            raise Refused(
                f"{host_path}: patches: {original} is not a file of at most 20 MB", "check the path"
            )
        copy, opening = carried_copy(original, sglang)
        path = copy if copy.is_file() and read_patch(copy).startswith(opening.encode()) else original
        return OwnPatch(
            path=str(path), sha256=hashlib.sha256(read_patch(path)).hexdigest(), original=str(original)
        )
    except OSError as error:
        raise _unreadable(host_path, "patches", error) from None
