"""Reads YAML within fixed limits, keeping each scalar as the text that was typed.

YAML would turn `010` into 8, `1.10` into 1.1 and `12:30` into 750. Here the schema says what is a number.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from sglrig.base.errors import Refused

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 20
_LIMITS = f"the limits are 1 MB, {MAX_VALUES:,} values and {MAX_DEPTH} levels, with aliases written out"


class Unquoted(str):
    """A scalar typed without quotes: inside a JSON value it may stand for a number or a boolean."""


def read_document(path: Path) -> dict[str, Any]:
    return parse_document(_content(path), path)


def read_key(path: Path, key: str) -> Any:
    """Returns one key at the top of a file. If the file's YAML is broken, that key's own line is read."""
    content = _content(path)
    try:
        return parse_document(content, path).get(key)
    except Refused:
        lines = re.findall(rf"""^["']?{key}["']?[ \t]*:.*""", content.decode("utf-8-sig", "replace"), re.M)
        if len(lines) != 1:
            raise
        return parse_document(lines[0].encode(), path)[key]


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}", "give the path of a YAML file that you can read") from None
    if len(content) > MAX_BYTES:
        raise Refused(f"{path}: the file is over 1 MB", "a host file is a few lines; check the path")
    return content


def parse_document(content: bytes, path: Path) -> dict[str, Any]:
    try:
        _check_size(path, content)
        root = yaml.compose(content, Loader=yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise _broken(path, content, error) from None
    document = None if root is None else _value(path, root)
    if not document:
        raise Refused(f"{path}: the file is empty", "a host file gives ssh, card, profile and workers")
    if not isinstance(document, dict):
        raise Refused(
            f"{path}: the file is not a mapping", "write one `key: value` to a line, as in `ssh: ct129`"
        )
    return document


def _check_size(path: Path, content: bytes) -> None:
    """Measures the document as it would be with each alias written out, before any of it is built."""
    values = characters = 0
    anchors: dict[str | None, tuple[int, int, int]] = {}  # values, characters and depth of each
    opened: list[tuple[str | None, int, int]] = []
    deepest = [0]
    for event in yaml.parse(content, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = (MAX_VALUES, 0, 0)  # an alias inside its own anchor never ends
            opened.append((event.anchor, values, characters))
            deepest.append(len(opened))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = opened.pop()
            depth = deepest.pop()
            anchors[anchor] = (values - values_before, characters - characters_before, depth - len(opened))
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (1, len(event.value), 0)
            values, characters = values + 1, characters + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            more_values, more_characters, depth = anchors.get(event.anchor, (0, 0, 0))
            values, characters = values + more_values, characters + more_characters
            deepest[-1] = max(deepest[-1], len(opened) + depth)
        if values > MAX_VALUES or characters > MAX_BYTES or deepest[-1] > MAX_DEPTH:
            raise Refused(f"{path}: the file is too large, too deep, or its aliases multiply", _LIMITS)


def _value(path: Path, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return _mapping(path, node)
    if isinstance(node, yaml.SequenceNode):
        return [_value(path, item) for item in node.value]
    assert isinstance(node, yaml.ScalarNode)
    if node.tag == "tag:yaml.org,2002:null":
        return None
    if node.tag.startswith("!"):
        raise Refused(
            f"{path}: line {_line(node)}: YAML reads {node.tag} as a tag", "put the value in quotes"
        )
    return node.value if node.style else Unquoted(node.value)


def _mapping(path: Path, node: yaml.MappingNode) -> dict[str, Any]:
    inherited: dict[str, Any] = {}
    own: dict[str, Any] = {}
    lines: dict[str, int] = {}
    for key_node, value_node in node.value:
        where = f"{path}: line {_line(key_node)}"
        if not isinstance(key_node, yaml.ScalarNode):
            raise Refused(f"{where}: a key must be text", "put a value that starts with { or [ in quotes")
        key, value = key_node.value, _value(path, value_node)
        if key in lines:
            raise Refused(
                f"{where}: duplicate key {key}, first given on line {lines[key]}", "keep one of them"
            )
        lines[key] = _line(key_node)
        if key != "<<":
            own[key] = value
            continue
        for base in value if isinstance(value, list) else [value]:
            if not isinstance(base, dict):
                raise Refused(f"{where}: << merges mappings only", "give it an alias of a mapping")
            inherited = base | inherited
    return inherited | own


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _broken(path: Path, content: bytes, error: yaml.YAMLError) -> Refused:
    hint = "indent with spaces, close each bracket and quote, and put single quotes around unusual values"
    before, no_break_space, _ = content.partition("\N{NO-BREAK SPACE}".encode())
    if no_break_space:  # it comes with text from a web page, and cannot be seen
        line = before.count(b"\n") + 1
        hint = f"line {line} has a no-break space: type a plain one. Also {hint}"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        start = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
        return Refused(
            f"{path}: line {error.problem_mark.line + 1}: broken YAML: {error.problem}{start}", hint
        )
    return Refused(f"{path}: broken YAML: {str(error).splitlines()[0]}", "save the file as UTF-8 text")
