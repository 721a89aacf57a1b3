"""Reads an answer into prose and tool calls, as it arrives.

A whole call's arguments are always a JSON object. Those of a call that was cut off, or damaged
beyond repair, never parse.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from . import values
from .call_formats import DSML_MARKER, CallFormat
from .scanner import Scanner, Step, Tags
from .value_ends import LONGEST_TAG, Value, resembles

_HEADING_ENDS = Tags(">", "<", "\n")
BATCH = 200  # characters of arguments in one piece: an event for each token costs more than the reading
_MOST_UNUSUAL_VALUES = 100  # each may take a pass over the rest of the output
_ONLY_TAGS = re.compile(r"(?:\s|<[^<>=]*>)*")


@dataclass(slots=True)
class Piece:
    """More of a call's arguments. A call's first piece names it."""

    index: int
    name: str | None
    arguments: str


class CallReader:
    """`tools` maps each offered name to its schema.

    Prose after a call is dropped, as SGLang does, unless `all_prose` is set.
    """

    def __init__(
        self, form: CallFormat, tools: Mapping[str, object] | None = None, all_prose: bool = False
    ) -> None:
        self.cut_off = False
        self.ends_in_a_call = False
        self.undecided = 0  # how many of the last characters are not known to be prose
        self._form, self._tools, self._all_prose = form, tools, all_prose
        self._scanner = Scanner()
        self._prose_end = 0
        self._space = ""  # it may turn out to stand before a call
        self._prose: list[str] = []
        self._pieces: list[Piece] = []
        self._calls = self._unusual_values = 0
        self._in_a_value = self._streams_value = False
        self._value_sent: list[str] = []
        self._value_unsent: list[str] = []
        self._unsent_length = 0
        self._steps = self._read()

    def feed(self, text: str, last: bool = False) -> tuple[str, list[Piece]]:
        # Most tokens lie in the middle of prose or of a string, and need no scan.
        if not (last or self.undecided or self._calls or "<" in text or text[-1:].isspace()):
            return text, []
        if self._in_a_value and not (last or self._scanner.unread or "<" in text):
            self._scanner.received += len(text)
            self._add_to_value(text)
        else:
            self._scanner.add(text)
            self._scanner.ended = last
            next(self._steps, None)
        self.undecided = self._scanner.received - self._prose_end
        prose, self._prose = "".join(self._prose), []
        pieces, self._pieces = self._pieces, []
        return prose, pieces

    def _read(self) -> Step[None]:
        scanner = self._scanner
        while (yield from scanner.until(self._form.openings, self._say)):
            yield from self._markup()
            if self.cut_off:
                return
        if self.ends_in_a_call:
            return
        if self._form.is_reserved and DSML_MARKER in scanner.rest:
            self._cut()
            return
        self._say(scanner.take(scanner.rest))
        self._write(self._space)

    def _markup(self) -> Step[None]:
        """Reads a tag in prose. It opens a call, or is dropped, or turns out to be prose itself."""
        scanner, form = self._scanner, self._form
        begins_a_line = "\n" in self._space or not self._prose_end
        tag = yield from self._tag()
        if tag.startswith(form.call) and "=" in tag:
            return (yield from self._call(tag, tag, framed=self.ends_in_a_call))
        if form.is_reserved and "=" in tag:
            return self._cut()  # a part of a call whose opening is damaged
        if not (form.is_reserved or resembles(tag.strip("</>"), form.block.strip("<>"))):
            return self._say(tag)
        space = yield from scanner.space()
        is_opening = not tag.startswith("</")
        if is_opening and (yield from scanner.peek(form.call)):
            heading = yield from self._tag()
            return (yield from self._call(heading, tag + space + heading, framed=True))
        if is_opening and scanner.ended and scanner.could_be(form.call):
            return self._cut()
        is_empty = is_opening and scanner.take((yield from scanner.peek(form.block_end)))
        is_alone = begins_a_line and ("\n" in space or not scanner.unread)
        if not (form.is_reserved or is_empty or is_alone or self.ends_in_a_call):
            return self._say(tag + space)
        if is_opening and not (is_empty or form.is_reserved) and (yield from scanner.peek("<", "{")):
            return self._cut()
        self._space = self._space.rstrip("\n") if is_empty or not scanner.unread else self._space or space
        return None

    def _call(self, tag: str, markup: str, framed: bool) -> Step[None]:
        """Qwen's tag is prose, until a name and the beginning of the arguments follow it."""
        scanner, form = self._scanner, self._form
        if form.is_reserved and tag.endswith('"') and scanner.unread:
            tag += ">"  # the quote has ended the name already
        found = form.call_heading.fullmatch(tag, len(form.call), len(tag) - 1) if tag.endswith(">") else None
        if not found:
            ends_here = scanner.ended and not scanner.unread
            is_damaged = form.is_reserved or ends_here or (framed and (yield from scanner.peek("\n")))
            return self._cut() if is_damaged else self._say(markup)
        name = found["name"].strip()
        framed = framed or form.is_reserved
        if not framed and self._tools is not None and name not in self._tools:
            return self._say(markup)
        if found.groupdict().get("closed"):
            return self._begin(name, "{}")

        space = yield from scanner.space()
        bodies = (form.parameter, form.call_end, form.block_end, "{")
        body = yield from scanner.peek(*bodies)
        if body == "{":
            return (yield from self._json_body(name))
        if body or form.is_reserved or (framed and "\n" in space):
            return (yield from self._parameters(name))
        return self._cut() if scanner.ended and scanner.could_be(*bodies) else self._say(markup + space)

    def _tag(self) -> Step[str]:
        opening = self._scanner.take("<")
        return opening + "".join((yield from self._heading()))

    def _heading(self) -> Step[tuple[str, str]]:
        parts: list[str] = []
        end = yield from self._scanner.until(_HEADING_ENDS, parts.append)
        return "".join(parts), self._scanner.take(">" if end == ">" else "")

    def _json_body(self, name: str) -> Step[None]:
        parts: list[str] = []
        end = yield from self._scanner.until(Tags(self._form.call_end), parts.append)
        body = "".join(parts)
        if self._scanner.take(end) and values.is_json_object(body):
            self._begin(name, body.strip())
        else:
            self._cut()

    def _parameters(self, name: str) -> Step[None]:
        scanner, form = self._scanner, self._form
        self._begin(name, "{")
        declared = values.declared_types((self._tools or {}).get(name))
        seen: set[str] = set()
        comma = ""
        between: list[str] = []
        while tag := (yield from scanner.until(form.inside_a_call, between.append)):
            if self._holds_a_value("".join(between), is_the_body=not seen and tag != form.parameter):
                break  # without this argument the call would do something else
            if tag != form.parameter:
                scanner.take("" if tag == form.call else tag)
                return self._extend("}")
            scanner.take(tag)
            heading, closed = yield from self._heading()
            found = form.parameter_heading.fullmatch(heading) if closed else None
            if not found or found["name"] in seen:
                break
            key, flag, between = found["name"], found.groupdict().get("string"), []
            seen.add(key)
            label, types = f"{comma}{values.quoted(key)}: ", declared.get(key) or {"string"}
            self._streams_value = flag == "true" or (flag is None and types == {"string"})
            if self._streams_value:
                self._extend(f'{label}"')
            text = yield from self._value(key, declared.keys() - seen if declared else None)
            if text is None:
                break
            if self._streams_value:
                self._extend(values.quoted(text)[1:])
            elif text.strip() or (flag is None and "string" in types):
                self._extend(label + (values.as_json(text) if flag else values.as_declared(text, types)))
            else:
                continue  # an empty number or list was not given
            comma = ", "
        return self._cut()

    def _holds_a_value(self, stray: str, is_the_body: bool) -> bool:
        """Whether text between a call's tags is a parameter that has lost its own."""
        if _ONLY_TAGS.fullmatch(stray):
            return False
        return is_the_body or self._form.parameter_end in stray or "=" in stray

    def _value(self, key: str, expected: Collection[str] | None) -> Step[str | None]:
        """Returns what has not been sent of a value, or None if it has no end."""
        scanner, form = self._scanner, self._form
        on_own_lines = form.values_on_own_lines and bool(scanner.take((yield from scanner.peek("\n"))))
        self._value_sent, self._value_unsent, self._unsent_length = [], [], 0
        self._in_a_value = True
        tag = yield from scanner.until(form.inside_a_value, self._add_to_value)
        self._in_a_value = False
        unsent = "".join(self._value_unsent)
        if tag and (yield from scanner.peek(*form.usual_value_ends)):
            scanner.take(form.parameter_end)
            return unsent.removesuffix("\n" if form.values_on_own_lines else "")

        # Only the rest of the output tells where it ends. As a rule that is just the closing tags.
        sent, rest = "".join(self._value_sent), (yield from scanner.to_the_end())
        self._unusual_values += 1
        value = Value(form, sent + unsent + rest, key, expected, on_own_lines)
        if self._unusual_values > _MOST_UNUSUAL_VALUES or not (end := value.end()):
            self._extend(values.quoted(unsent)[1:-1] if self._streams_value else "")
            return None
        length, resume = end
        scanner.take(rest[: resume - len(sent + unsent)])
        return value.text[len(sent) : length]

    def _add_to_value(self, text: str) -> None:
        self._value_unsent.append(text)
        self._unsent_length += len(text)
        if self._streams_value and self._unsent_length > BATCH + 2 * LONGEST_TAG:
            unsent = "".join(self._value_unsent)
            ready, kept = unsent[: -2 * LONGEST_TAG], unsent[-2 * LONGEST_TAG :]
            self._value_sent.append(ready)
            self._value_unsent, self._unsent_length = [kept], len(kept)
            self._extend(values.quoted(ready)[1:-1])

    def _say(self, text: str) -> None:
        words = text.rstrip()
        if words:
            self._write(self._space + words)
            self._space, self.ends_in_a_call = "", False
            self._prose_end = self._scanner.received - self._scanner.unread - (len(text) - len(words))
        self._space += text[len(words) :]

    def _write(self, prose: str) -> None:
        if self._all_prose or not self._calls:
            self._prose.append(prose)

    def _begin(self, name: str, arguments: str) -> None:
        self._write(self._space.rstrip("\n"))
        self._space, self.ends_in_a_call = "", True
        self._pieces.append(Piece(self._calls, name, arguments))
        self._calls += 1

    def _extend(self, arguments: str) -> None:
        if self._pieces:
            self._pieces[-1].arguments += arguments
        else:
            self._pieces.append(Piece(self._calls - 1, None, arguments))

    def _cut(self) -> None:
        self.cut_off, self.ends_in_a_call = True, False
