"""Reads an answer into prose and tool calls, as it arrives.

A whole call's arguments are always a JSON object. Those of a call that was cut off never parse.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from . import values
from .call_formats import CallFormat
from .history import is_json_object
from .scanner import Scanner, Step, Tags

_HEADING_ENDS = Tags(">", "<", "\n")
_BATCH = 200  # characters of arguments in one piece: an event for each token costs more than the reading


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
        self._calls = 0
        self._in_a_call = self._in_a_string = False
        self._steps = self._read()

    def feed(self, text: str, last: bool = False) -> tuple[str, list[Piece]]:
        # Most tokens lie in the middle of prose or of a string, and need no scan.
        if not (last or self.undecided or self._calls or "<" in text or text[-1:].isspace()):
            return text, []
        if self._in_a_string and not (last or self._scanner.unread or "<" in text or "\n" in text):
            self._scanner.received += len(text)
            self._extend_string(text)
        else:
            self._scanner.add(text)
            self._scanner.ended, self._in_a_string = last, False
            next(self._steps, None)
        self.undecided = self._scanner.received - self._prose_end
        prose, self._prose = "".join(self._prose), []
        pieces = self._pieces
        if (
            len(pieces) == 1
            and self._in_a_call
            and not (last or pieces[0].name or len(pieces[0].arguments) > _BATCH)
        ):
            return prose, []
        self._pieces = []
        return prose, pieces

    def _read(self) -> Step[None]:
        scanner = self._scanner
        while tag := (yield from scanner.until(self._form.openings, self._say)):
            yield from self._call(tag)
            if self.cut_off:
                return
        if self._form.marker in scanner.rest:
            self._cut()
            return
        self._say(scanner.take(scanner.rest))
        if not self.ends_in_a_call:
            self._write(self._space)

    def _call(self, tag: str) -> Step[None]:
        """A tag is prose, until a name and the beginning of the arguments follow it."""
        scanner, form = self._scanner, self._form
        markup = scanner.take(tag)
        if tag == form.block:
            markup += yield from scanner.space()
            if not (yield from scanner.peek(form.call)):
                return self._no_call(markup, form.call)
            markup += scanner.take(form.call)
        heading, closed = yield from self._heading()
        markup += heading + closed
        found = form.call_heading.fullmatch(heading) if closed else None
        if not found:
            return self._say(markup) if closed else self._no_call(markup, ">")
        name = found["name"].strip()
        framed = tag == form.block or self.ends_in_a_call
        if not framed and self._tools is not None and name not in self._tools:
            return self._say(markup)

        if found.groupdict().get("closed"):
            self._begin(name, "{}")
        else:
            markup += yield from scanner.space()
            bodies = (form.parameter, form.call_end, form.block_end, "{")
            body = yield from scanner.peek(*bodies)
            if not body:
                return self._no_call(markup, *bodies)
            yield from (self._json_body(name, markup) if body == "{" else self._parameters(name))
        if self.ends_in_a_call:
            self._space += yield from scanner.space()
            scanner.take((yield from scanner.peek(form.block_end)))
            if scanner.ended and scanner.could_be(form.block_end):
                scanner.take(scanner.rest)
        return None

    def _heading(self) -> Step[tuple[str, str]]:
        parts: list[str] = []
        end = yield from self._scanner.until(_HEADING_ENDS, parts.append)
        return "".join(parts), self._scanner.take(">" if end == ">" else "")

    def _no_call(self, markup: str, *expected: str) -> None:
        if self._scanner.ended and self._scanner.could_be(*expected):
            self._cut()
        else:
            self._say(markup)

    def _json_body(self, name: str, markup: str) -> Step[None]:
        parts: list[str] = []
        end = yield from self._scanner.until(Tags(self._form.call_end), parts.append)
        body = "".join(parts)
        if not self._scanner.take(end):
            self._cut()
        elif is_json_object(body):
            self._begin(name, body.strip())
        else:
            self._say(markup + body + end)

    def _parameters(self, name: str) -> Step[None]:
        scanner, form = self._scanner, self._form
        self._begin(name, "{")
        self._in_a_call = True
        unseen = values.declared_types((self._tools or {}).get(name))
        declared, comma = dict(unseen), ""
        while tag := scanner.take((yield from scanner.until(form.inside_a_call, _ignore))):
            if tag != form.parameter:
                self._in_a_call = False
                return self._extend("}")
            heading, closed = yield from self._heading()
            found = form.parameter_heading.fullmatch(heading) if closed else None
            if not found:
                break  # without this argument the call would do something else
            key, flag = found["name"], found.groupdict().get("string")
            unseen.pop(key, None)
            self._extend(f"{comma}{values.quoted(key)}: ")
            comma = ", "
            types = declared.get(key) or {"string"}
            if flag == "true" or (flag is None and types == {"string"}):
                self._extend('"')
                if not (yield from self._value(self._extend_string, list(unseen))):
                    break
                self._extend('"')
            else:
                parts: list[str] = []
                if not (yield from self._value(parts.append, list(unseen))):
                    break
                text = "".join(parts)
                self._extend(values.as_json(text) if flag else values.as_declared(text, types))
        return self._cut()

    def _value(self, sink: Callable[[str], object], unseen: list[str]) -> Step[bool]:
        """False if the output ends inside it."""
        scanner, form = self._scanner, self._form
        if form.values_on_own_lines:
            scanner.take((yield from scanner.peek("\n")))
        call_ends = f"\n{form.call_end}\n{form.block_end}"
        sure_followers = (*(f"\n{form.parameter}{name}>" for name in unseen), f"{call_ends}\n{form.block}")
        while tag := (yield from scanner.until(form.value_ends, sink)):
            if tag.endswith(form.parameter_end):
                scanner.take(tag)
                return True
            if (yield from scanner.peek(*sure_followers)):
                return True
            if scanner.ended and scanner.unread <= len(call_ends) + 1 and scanner.rest.startswith(call_ends):
                return True
            sink(scanner.take(tag))
        return False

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

    def _extend_string(self, text: str) -> None:
        self._extend(values.quoted(text)[1:-1])
        self._in_a_string = not self._scanner.unread

    def _cut(self) -> None:
        self.cut_off, self.ends_in_a_call, self._in_a_call = True, False, False


def _ignore(stray_text: str) -> None:
    pass
