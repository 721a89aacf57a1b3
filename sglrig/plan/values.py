"""Single values as people type them, turned into one spelling."""

import difflib
import ipaddress
import json
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from packaging.version import InvalidVersion, Version

from sglrig.agent.flags import FlagValue
from sglrig.base.durations import seconds_in
from sglrig.plan.cards import CARDS
from sglrig.plan.document import Unquoted
from sglrig.plan.model import Card, Kernels, WorkerRole

MAX_TEXT = 32_000  # in UTF-8 this stays under Linux's 128 KiB for one argument
MAX_GPU = 255
LONGEST_HOLD = 240  # seconds


_SWITCH_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_SWITCH_NAMES = ("enable-", "disable-", "trust-", "skip-", "no-")
_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?", re.ASCII)
_HOST = r"[\w.-]+|\[[0-9a-f:]+\]"
_USUAL_PORTS = (("http", ":80"), ("https", ":443"))
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


class BadValue(ValueError):
    def __init__(self, problem: str, help: str) -> None:
        super().__init__(problem)
        self.help = help


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    near = difflib.get_close_matches(word[:100].lower(), choices, n=1)
    return f"did you mean {near[0]}?" if near else f"choose from: {', '.join(choices)}"


def text(value: object) -> str:
    if value is None:
        raise BadValue("has no value", "give it one; '' is empty text")
    if not isinstance(value, str):
        raise BadValue("must be text", "put a value that starts with { or [ in quotes")
    if found := re.search(r"[\x00-\x08\x0b-\x1f\x7f\ufdd0-\ufdef\ufffe\uffff]", value):
        raise BadValue(
            f"holds the control character {found[0]!r}", "in single quotes a backslash stays as it is"
        )
    if len(value) > MAX_TEXT:
        raise BadValue(f"is over {MAX_TEXT:,} characters long", "shorten it")
    return str(value)


def _one_of(value: object, known: Iterable[str], what: str) -> str:
    name = re.sub(r"[\s_]+", "-", text(value).strip().lower())
    if name not in known:
        raise BadValue(f"is {value!r}, which is not a known {what}", suggestion(name, known))
    return name


def card(value: object) -> str | Card:
    """Returns a known card's name, or the card that `{name, memory_gb, sm}` describes."""
    example = "{name: NVIDIA L40S, memory_gb: 48, sm: 89}"
    if not isinstance(value, dict):
        try:
            return _one_of(value, CARDS, "card")
        except BadValue as error:
            raise BadValue(str(error), f"{error.help}\nor describe it, as in {example}") from None
    hint = f"write it as in {example}; `nvidia-smi --query-gpu=name,memory.total,compute_cap` has the facts"
    keys = ("name", "memory_gb", "sm")
    if unknown := [key for key in value if key not in keys]:
        raise BadValue(f"has the unknown key {unknown[0]}", suggestion(unknown[0], keys))
    if absent := [key for key in keys if not (isinstance(value.get(key), str) and value[key].strip())]:
        raise BadValue(f"has no {absent[0]}", hint)
    name, memory, sm = (" ".join(text(value[key]).split()) for key in keys)
    amount = re.fullmatch(r"([1-9][0-9]{0,2}(?:\.[0-9]{1,9})?) ?(?:gi?b?)?", memory.lower())
    if not amount:
        raise BadValue(f"has memory_gb {memory!r}, which is not a size from 1 to 999 GB", hint)
    capability = re.fullmatch(r"(?:sm[_ -]?)?([5-9]|1[0-9])\.?([0-9])[af]?", sm.lower())
    if not capability:
        raise BadValue(f"has sm {sm!r}, which is not a compute capability, such as 86 or 12.0", hint)
    return Card(
        name=name, memory_gb=json.loads(amount[1]), sm=int("".join(capability.groups())), reported_as=""
    )


def role(value: object) -> str:
    return _one_of(value, get_args(WorkerRole), "role")


def roles(value: object) -> list[str]:
    words = [word for one in (value if isinstance(value, list) else [value]) for word in text(one).split(",")]
    return [role(word) for word in words]


def candidates(value: object) -> dict[str, object]:
    """Returns each candidate by its name. `false` is one that changes nothing, and so drops the profile's."""
    example = "{small chunks: {args: {chunked-prefill-size: 2048}}}"
    found = {}
    for key, keys in _entries(value, example):
        name, is_false = " ".join(text(key).split()), isinstance(keys, str) and keys.lower() == "false"
        if not 0 < len(name) <= 60:
            raise BadValue("has a name that is empty or over 60 characters long", f"write it as in {example}")
        if not (is_false or isinstance(keys, dict)):
            raise BadValue(f"has {name}, which is neither a mapping nor false", f"write it as in {example}")
        found[name] = {} if is_false else keys
    return found


def kernels(value: object) -> str:
    return _one_of(value, get_args(Kernels), "choice of kernels")


def version(value: object) -> str:
    try:
        return str(Version(text(value)[:100]))
    except InvalidVersion:
        raise BadValue(f"is {value!r}, which is not a version", "write it as in 0.5.23") from None


def port(value: object) -> int:
    typed = value.strip() if isinstance(value, str) else ""
    if not (re.fullmatch(r"[0-9]{1,5}", typed) and 1024 <= int(typed) <= 65535):
        raise BadValue(
            f"is {value!r}, which is not a port", "use 1024 to 65535: the services do not run as root"
        )
    return int(typed)


def ssh_target(value: object) -> str:
    target = text(value).strip()
    if target.startswith("-"):
        raise BadValue("starts with -, which ssh would take for an option", "put options in ~/.ssh/config")
    if not re.fullmatch(r"[\w.@:/%+\[\]-]+", target):
        raise BadValue(
            f"is {target!r}, which is not an SSH target",
            "give an alias, user@address or ssh://user@address:port, and put options in ~/.ssh/config",
        )
    return target


def switch(value: object) -> bool:
    words = _SWITCH_WORDS | {"on": True, "off": False}
    if (word := text(value).strip().lower()) not in words:
        raise BadValue(f"is {value!r}, which is neither true nor false", "write true or false")
    return words[word]


def duration(value: object) -> float:
    """Returns the seconds in a span of time. `false` is none."""
    typed = text(value).strip()
    if (seconds := 0 if typed.lower() in ("false", "no", "off") else seconds_in(typed)) is None:
        raise BadValue(f"is {value!r}, which is not a span of time", "give it a unit, as in 90s, 24h or 30d")
    return seconds


def hold(value: object) -> float:
    if (seconds := duration(value)) > LONGEST_HOLD:
        raise BadValue(
            f"is over {LONGEST_HOLD} s", "Claude Code and opencode give up after 300 s without a byte"
        )
    return seconds


def lifetime(value: object) -> float:
    if (seconds := duration(value)) < 60:
        raise BadValue(f"is {value!r}, which is under a minute", "give a longer span, such as 24h or 30d")
    return seconds


def size(value: object) -> int:
    found = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([mgt])(i?)b?", text(value).strip().lower())
    if not (
        found
        and (count := float(found[1]) * (1024 if found[3] else 1000) ** ("mgt".index(found[2]) + 2)) >= 1e6
    ):
        raise BadValue(f"is {value!r}, which is not a size of 1 MB or more", "write it as in 500MB or 2GB")
    return int(count)


def notify_urls(value: object) -> list[str]:
    """Returns Apprise's URLs. They are secrets, so no error repeats one."""
    from apprise import Apprise

    urls = [text(one).strip() for one in (value if isinstance(value, list) else [value])]
    logging.getLogger("apprise").disabled = True
    for place, url in enumerate(urls):
        if not (re.match(r"\w+://", url) and Apprise.instantiate(url)):
            raise BadValue(
                f"has a URL that Apprise does not take, at [{place}]",
                "write each as in ntfy://TOPIC, slack://A/B/C or mailtos://USER:PASSWORD@DOMAIN, in a list",
            )
    return list(dict.fromkeys(urls))


def heartbeat_url(value: object) -> str:
    if not re.fullmatch(r"(?i)https?://[!-.0-?A-~]+([/?][!-~]*)?", url := text(value).strip()):
        raise BadValue(
            "is not an http:// or https:// URL",
            "give the URL that your service wants called, without a login",
        )
    return url


def address(value: object, everywhere: bool = False) -> str:
    try:
        parsed = ipaddress.IPv4Address(text(value).strip())
    except ipaddress.AddressValueError:
        raise BadValue(f"is {value!r}, which is not an IPv4 address", "write it as in 192.168.1.20") from None
    if not everywhere and (parsed.is_loopback or parsed.is_unspecified):
        raise BadValue(f"is {parsed}, which no other machine can reach", "give the machine's own address")
    return str(parsed)


def exposure(value: object) -> str | None:
    """Returns the address to listen on. `true` is every one."""
    try:
        return "0.0.0.0" if switch(value) else None
    except BadValue:
        return address(value, everywhere=True)


def origins(value: object) -> list[str]:
    """Returns each page's origin, as a browser writes it."""
    examples = "https://chat.example.com or http://localhost:3000"
    parts = _url_parts(value, "([a-z][a-z0-9+.-]*)://", "a page's origin", examples)
    found = (
        f"{scheme}://{host}{'' if (scheme, port) in _USUAL_PORTS else port}" for scheme, host, port in parts
    )
    return list(dict.fromkeys(found))


def hosts(value: object) -> list[str]:
    """Returns each host's name or address, with its port if one is given."""
    parts = _url_parts(value, "(https?://)?", "a host", "images.example.com or 192.168.1.20:8080")
    return list(dict.fromkeys(host.strip("[]") + port for _, host, port in parts))


def _url_parts(value: object, scheme: str, what: str, examples: str) -> Iterator[tuple[str, ...]]:
    """Yields each word's scheme, host and port. `scheme` is the pattern for the first."""
    for typed in _words(value):
        url = re.fullmatch(rf"{scheme}({_HOST})(:[0-9]{{1,5}})?/?", typed.lower(), re.ASCII)
        if not url:
            raise BadValue(
                f"has {typed!r}, which is not {what}", f"write each as in {examples}, without a path or a *"
            )
        yield url.groups("")


def _words(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [word for item in items for word in text(item).replace(",", " ").split()]


def gpus(value: object) -> list[int]:
    """Parses a list of cards: `[0, 1]`, `0`, `"0,1"`, `0-3`, or a mix."""
    hint = f"write [0, 1], 0,1 or 0-3, with nvidia-smi's numbers (0 to {MAX_GPU})"
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise BadValue("must be a list of card numbers", hint)
    numbers: list[int] = []
    for part in "-".join(side.strip() for side in ",".join(items).split("-")).replace(",", " ").split():
        span = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", part)
        if not span or not int(span[1]) <= int(span[2] or span[1]) <= MAX_GPU:
            raise BadValue(f"has {part!r}, which is not a card number or a rising range", hint)
        for number in range(int(span[1]), int(span[2] or span[1]) + 1):
            if number in numbers:
                raise BadValue(f"uses card {number} twice", "list each card once")
            numbers.append(number)
    return numbers


def model_source(value: object) -> str:
    source = text(value)
    if not (source.startswith("/") or HUB_ID.fullmatch(source)):
        raise BadValue(
            f"is {source!r}, which is neither a folder nor a hub id",
            "give a full path on the host (/models/Qwen3.6-27B), or an id (Qwen/Qwen3.6-27B)",
        )
    return source


def folder(value: object) -> str:
    path = text(value).strip()
    if not path.startswith("/") or not path.strip("/"):
        raise BadValue(
            f"is {path!r}, which is not a folder's full path", "write it as in /data/huggingface/hub"
        )
    return path.rstrip("/")


def file(value: object) -> str:
    path = text(value).strip()
    if not path.startswith("/") or path.endswith("/"):
        raise BadValue(f"is {path!r}, which is not a file's full path", "give its path on the host, from /")
    return path


def units(value: object) -> list[str]:
    names = []
    for name in _words(value):
        if not re.fullmatch(r"\w[\w:.@-]{0,200}", name, re.ASCII):
            raise BadValue(f"has {name!r}, which is not a unit's name", "write it as in sglang.service")
        unit = name if name.endswith((".service", ".target", ".socket", ".timer")) else f"{name}.service"
        if re.fullmatch(r"sglrig(-.*)?\.\w+|sshd?\.\w+", unit):
            raise BadValue(f"has {unit}, which a deploy itself needs", "list only the units that serve today")
        names.append(unit)
    return list(dict.fromkeys(names))


def flag_name(typed: str) -> str:
    return typed.strip().lstrip("-").replace("_", "-").lower()


def flags(value: object) -> dict[str, FlagValue]:
    result: dict[str, FlagValue] = {}
    for key, typed in _entries(value, "{mem-fraction-static: 0.8, enable-metrics: true}"):
        name = flag_name(key)
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
            raise BadValue(
                f"has the key {key!r}, which is not a flag's name", "write each as `flag-name: value`"
            )
        if name in result:
            raise BadValue(f"has a duplicate key: {name}, in two spellings", "keep one of them")
        try:
            result[name] = _flag_value(name, typed)
        except BadValue as error:
            raise BadValue(f"has {key}, which {error}", error.help) from None
    return result


def _flag_value(name: str, typed: object) -> FlagValue:
    if typed is None or typed == []:
        raise BadValue(
            "has no value", "write true for a flag that takes none, or false to drop the profile's"
        )
    if isinstance(typed, list) and all(isinstance(item, str) for item in typed):
        if any(re.match(r"-\D", item) for item in typed):
            raise BadValue("lists a word that would be read as a flag", "give each flag a key of its own")
        return [text(item) for item in typed]
    if isinstance(typed, dict | list):
        return text(json.dumps(_as_json(typed), ensure_ascii=False))
    word = text(typed).lower()
    if word in ("on", "off") and name.startswith(_SWITCH_NAMES):  # elsewhere `off` is one of a flag's choices
        return word == "on"
    return _SWITCH_WORDS.get(word, text(typed))


def _as_json(typed: Any) -> Any:
    if isinstance(typed, dict):
        return {key: _as_json(item) for key, item in typed.items()}
    if isinstance(typed, list):
        return [_as_json(item) for item in typed]
    if isinstance(typed, Unquoted) and _JSON_LITERAL.fullmatch(typed.lower()):
        return json.loads(typed.lower())
    return typed


def environment(value: object) -> dict[str, str]:
    result = {}
    for name, typed in _entries(value, "{NCCL_DEBUG: WARN}"):
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadValue(
                f"has the key {name!r}, which is not a variable's name", "write each as `NAME: value`"
            )
        try:
            result[name] = text(typed)
        except BadValue as error:
            raise BadValue(f"has {name}, which {error}", error.help) from None
    return result


def _entries(value: object, example: str) -> Iterable[tuple[str, object]]:
    if not isinstance(value, dict):
        raise BadValue("must be a mapping", f"write it as in {example}")
    return value.items()
