"""How the controller calls a function on a host: dataclasses as JSON, decoded by their type hints."""

import importlib
import inspect
import json
import subprocess
import sys
import typing
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_type_hints

REPLY = "sglrig-reply: "  # a login script, or a library, may print lines of its own

Function = TypeVar("Function", bound=Callable[..., Any])
REMOTE_FUNCTIONS: dict[str, Callable[..., Any]] = {}


@dataclass
class RemoteCall:
    module: str
    function: str
    arguments: list[Any]


def remote(function: Function) -> Function:
    """Lets the controller call this function. Its name must be unique among the endpoints."""
    REMOTE_FUNCTIONS[function.__name__] = function
    return function


def encode(value: object) -> str:
    return json.dumps(
        value, default=lambda one: asdict(one) if hasattr(one, "__dataclass_fields__") else str(one)
    )


def decode(hint: Any, data: Any) -> Any:
    """Builds a value of that type from parsed JSON. It ignores the fields that a later release added."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if data is None:
        return None
    if origin in (typing.Union, UnionType):
        return decode(parts[0], data)
    if origin in (list, tuple):
        return origin(decode(parts[0], item) for item in data)
    if origin is dict:
        return {parts[0](key): decode(parts[1], item) for key, item in data.items()}
    if isinstance(hint, type) and is_dataclass(hint):
        return hint(
            **{name: decode(kind, data[name]) for name, kind in get_type_hints(hint).items() if name in data}
        )
    return data


def reply(value: object) -> None:
    print(f"\n{REPLY}{encode(value)}", flush=True)


def read_reply(output: str) -> Any:
    return json.loads(output.rpartition(f"\n{REPLY}")[2].partition("\n")[0])


def main() -> None:
    """Reads a list of calls from stdin, and replies with the result of each function."""
    results = {}
    for call in decode(list[RemoteCall], json.load(sys.stdin)):
        importlib.import_module(call.module)
        function = REMOTE_FUNCTIONS[call.function]
        kinds = [get_type_hints(function)[name] for name in inspect.signature(function).parameters]
        try:
            results[call.function] = function(*map(decode, kinds, call.arguments))
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(str(error))
    reply(results)
