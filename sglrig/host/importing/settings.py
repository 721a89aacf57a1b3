"""Chooses which of a launch's flags and variables go into the host file, and says why the others do not."""

import re
from collections.abc import Mapping
from typing import Any

from sglrig.host.importing.flags import ImportedFlags, known_flags
from sglrig.host.importing.launch import UNKNOWN, Launch
from sglrig.plan.schema import DEFAULT_SGLANG
from sglrig.plan.secrets import holds_a_secret, is_secret
from sglrig.plan.units.hardening import CACHE_VARIABLES, HOMES, is_under

HUB_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")
_SECRET = "a secret would show in the unit. Export SGLRIG_API_KEY or HF_TOKEN in the shell that deploys"
_NOT_SPELT_OUT = "only running the script would give its value: add it yourself"
_OLD_PYTHON = "it belongs to the old Python environment, and the runtime takes its place"
_OF_A_VENV = re.compile(r"PATH|VIRTUAL_ENV.*|_?CONDA_.*|_CE_.*|UV(_.*)?|PIP_.*")
# A login or systemd gives these to every process. Nobody set them for SGLang, so they get no note.
_AMBIENT = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PWD|OLDPWD|SHLVL|_|TERM.*|COLORTERM|LANG|LANGUAGE|LC_.*|LS_COLORS|LESS.*|MAIL|PS1"
    r"|HOSTNAME|DISPLAY|EDITOR|TMUX.*|STY|WINDOW|MOTD_SHOWN|(SSH|SUDO|DBUS|SYSTEMD|MEMORY_PRESSURE)_.*|container"
    r"|XDG_(?!CACHE).*|INVOCATION_ID|JOURNAL_STREAM|MANAGERPID|NOTIFY_SOCKET|[A-Z]+_DIRECTORY"
)


def kept_flags(launch: Launch, flags: ImportedFlags, notes: list[str]) -> dict[str, Any]:
    """Returns the flags that a host file may keep, in the form that `args` takes."""
    kept: dict[str, Any] = {}
    for name, words in flags.items():
        _, takes_a_value = known = known_flags(launch.program).get(name, ("", bool(words)))
        reason = _unfit(name, " ".join(words)) if words else _NOT_SPELT_OUT * takes_a_value
        if name == "download-dir":
            reason = "hub_cache names the cache, and the weights in it are read where they lie"
        if name.startswith(("ssl-", "tls-")):
            reason = "the services speak plain HTTP to each other. For the clients, set router.tls"
        if reason:
            notes.append(f"dropped --{name}: {reason}")
            continue
        if not known[0]:
            judge = "smg" if launch.program == "smg" else f"SGLang {DEFAULT_SGLANG}"
            notes.append(f"kept --{name}, but {judge} has no such flag, and a deploy will refuse it")
        # Alone, a word such as `true` would be taken for a switch.
        is_plain = len(words) == 1 and words[0].lower() not in ("true", "false", "yes", "no", "on", "off")
        kept[name] = words[0] if is_plain else words or True
    return kept


def kept_variables(env: Mapping[str, str], notes: list[str]) -> dict[str, str]:
    kept = {}
    for name, text in env.items():
        if _AMBIENT.fullmatch(name) or not name.isidentifier():
            continue
        if reason := _reason_to_drop(name, text):
            notes.append(f"dropped {name}: {reason}")
        else:
            kept[name] = text.strip(":") if name.endswith("PATH") else text
    return kept


def _reason_to_drop(name: str, text: str) -> str:
    if _OF_A_VENV.fullmatch(name) or "/site-packages" in text:
        return _OLD_PYTHON
    if name in HUB_VARIABLES:
        return "the workers have a cache of their own, and read the weights in this one where they lie"
    if name in (*CACHE_VARIABLES, "CUDA_HOME") and is_under(text, HOMES):
        return "a worker cannot write in a home folder, and may not be able to enter it"
    return _unfit(name, text)


def _unfit(name: str, text: str) -> str:
    if is_secret(name) or holds_a_secret(text):
        return _SECRET
    return _NOT_SPELT_OUT * (UNKNOWN in text)
