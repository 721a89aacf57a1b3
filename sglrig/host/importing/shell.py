"""Follows a shell script to the servers that it would start. Nothing in it is run."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from posixpath import join, normpath

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sglrig.base.errors import Refused
from sglrig.host.importing.launch import UNKNOWN, Launch, Origin, assignments, program_name, recognise
from sglrig.host.importing.words import UNSET, Variables, text_of, value, words

MOST_STEPS, MOST_DEPTH = 50_000, 60
Reader = Callable[[str], str | None]  # a file's text by its path on the host, or None
_SHELLS = ("sh", "bash", "dash", "zsh")
_SHEBANG = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_WRAPPERS = ("exec", "env", "nohup", "setsid")


class _Exit(Exception):
    """The script ends here."""


@dataclass
class Findings:
    """What the units and scripts of one source add up to."""

    read: Reader
    launches: list[Launch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    steps: int = 0
    depth: int = 0


def follow_command(argv: Sequence[str], env: Mapping[str, str], origin: Origin, found: Findings) -> None:
    """Adds the launch that a command is, or those of the script that it calls."""
    if launch := recognise(argv, env, origin):
        found.launches.append(launch)
        return
    rest = [word for word in argv if program_name(word) not in _WRAPPERS and not assignments([word])]
    shell = next((at for at, word in enumerate(rest) if program_name(word) in _SHELLS), None)
    at = next(
        (n for n, word in enumerate(rest) if n > (-1 if shell is None else shell) and word[:1] != "-"), None
    )
    if at is None:
        return
    inner = {**env, **assignments(argv[: list(argv).index(rest[at])])}
    if shell is not None and any(re.fullmatch(r"-[a-z]*c", word) for word in rest[shell:at]):
        follow_script(rest[at], rest[at + 2 :], inner, origin, found)
        return
    if shell is None and program_name(rest[0]) in ("numactl", "taskset", "stdbuf", "nice", "sudo"):
        at = next((n for n, word in enumerate(rest) if word.endswith(".sh")), at)
    is_script = shell is not None or rest[at].endswith(".sh")
    text = found.read(_path(origin, rest[at])) if is_script or "/" in rest[at] else None
    if text is not None and (is_script or _SHEBANG.match(text)):
        follow_script(text, rest[at + 1 :], inner, origin, found)
    elif is_script:
        found.notes.append(
            f"{origin.name} calls {_shown(rest[at])}, which was not found: add it to the command"
        )


def follow_script(
    text: str, arguments: Sequence[str], env: Mapping[str, str], origin: Origin, found: Findings
) -> None:
    values = {"HOME": [origin.home], "@": list(arguments)} | {name: [one] for name, one in env.items()}
    try:
        _Script(Variables(values, set(env)), origin, found).source(text)
    except _Exit:
        return


def _path(origin: Origin, typed: str) -> str:
    return normpath(join(origin.folder, typed))


def _shown(word: str) -> str:
    return word.replace(UNKNOWN, "...")


@dataclass
class _Script:
    variables: Variables
    origin: Origin
    found: Findings
    functions: dict[str, Node] = field(default_factory=dict)

    def source(self, text: str) -> None:
        # An editor may leave blanks after a continued line's backslash.
        source = re.sub(r"\\[ \t]+\n", "\\\n", text).encode()
        root = Parser(Language(tree_sitter_bash.language())).parse(source).root_node
        if root.has_error:
            self.found.notes.append(
                f"{self.origin.name}: some shell syntax was not understood: check the result"
            )
        self._all(root.named_children)

    def _all(self, nodes: Iterable[Node]) -> bool | None:
        results = [self._run(node) for node in nodes if node.type != "comment"]
        return results[-1] if results else None

    def _run(self, node: Node) -> bool | None:
        """Returns whether the statement succeeds, or None if only running it would tell."""
        found = self.found
        found.steps, found.depth = found.steps + 1, found.depth + 1
        if found.steps > MOST_STEPS or found.depth > MOST_DEPTH:
            raise Refused(
                f"{self.origin.name} goes on for over {MOST_STEPS:,} statements, or {MOST_DEPTH} levels deep",
                "import the running host instead: sglrig import SSH_TARGET",
            )
        try:
            return self._statement(node)
        finally:
            found.depth -= 1

    def _statement(self, node: Node) -> bool | None:
        parts = node.named_children
        match node.type:
            case "command":
                self._command(node)
            case "variable_assignment":
                self._assign(node, self.variables)
            case "declaration_command":
                self._declare(node)
            case "unset_command":
                for name in map(text_of, parts):
                    self.variables.values.pop(name, None)
            case "function_definition":
                self.functions[text_of(parts[0])] = parts[1]
            case "test_command":
                return self._test(parts[0]) if parts else None
            case "negated_command":
                return None if (result := self._all(parts)) is None else not result
            case "list":
                return self._and_or(node)
            case "if_statement":
                self._if([node, *(part for part in parts if part.type in ("elif_clause", "else_clause"))])
            case "case_statement":
                self._case(node)
            case "for_statement":
                for item in [
                    w for one in node.children_by_field_name("value") for w in words(one, self.variables)
                ]:
                    self.variables.values[text_of(parts[0])] = [item]
                    self._run(parts[-1])
            case "subshell":
                self._apart(parts)
            case "redirected_statement":
                return self._all(parts[:1])
            case (
                "compound_statement"
                | "do_group"
                | "while_statement"
                | "pipeline"
                | "variable_assignments"
                | "ERROR"
            ):
                self._all(parts)
        return None

    def _assign(self, node: Node, into: Variables) -> str:
        name, given = text_of(node.named_children[0]), node.child_by_field_name("value")
        before = (self.variables.get(name) or []) if any(one.type == "+=" for one in node.children) else []
        if given and given.type == "array":
            items = [one for one in given.named_children if one.type != "comment"]
            into.values[name] = [*before, *(word for one in items for word in words(one, self.variables))][
                :5000
            ]
        else:
            into.values[name] = ["".join(before) + value(given, self.variables)]
        if "-a" in self.variables.exported:  # `set -a`
            into.exported.add(name)
        return name

    def _declare(self, node: Node) -> None:
        exports = node.children[0].type == "export" or "-x" in map(text_of, node.named_children)
        for part in node.named_children:
            name = self._assign(part, self.variables) if part.type == "variable_assignment" else text_of(part)
            if exports and name.isidentifier():
                self.variables.exported.add(name)

    def _command(self, node: Node) -> None:
        own, named = self.variables.copy(), [node.child_by_field_name("name")]
        for part in node.named_children:
            if part.type == "variable_assignment":
                own.exported.add(self._assign(part, own))
        named += node.children_by_field_name("argument")
        if node.parent and node.parent.type == "redirected_statement":  # words may follow a redirection
            named += [
                w
                for one in node.parent.named_children[1:]
                for w in one.children_by_field_name("destination")[1:]
            ]
        argv = [word for one in named if one for word in words(one, self.variables)]
        match argv:
            case [name, *arguments] if name in self.functions:
                self._call(self.functions[name], arguments, own)
            case ["source" | ".", path, *_]:
                self._include(path)
            case ["cd", path]:
                self.origin = replace(self.origin, folder=_path(self.origin, path))
            case ["set", option, *_] if re.fullmatch(r"[-+][a-z]*a[a-z]*", option):
                (self.variables.exported.add if option[0] == "-" else self.variables.exported.discard)("-a")
            case ["shift"]:
                self.variables.values["@"] = self.variables.values["@"][1:]
            case ["exit", *_]:
                raise _Exit
            case _:
                follow_command(argv, own.environment(), self.origin, self.found)
                if argv[:1] == ["exec"] and argv[1:]:
                    raise _Exit

    def _call(self, body: Node, arguments: list[str], own: Variables) -> None:
        before, self.variables = self.variables, own
        prefixed = {name for name in own.exported if own.values.get(name) != before.values.get(name)}
        own.values["@"] = arguments
        self._run(body)
        after = self.variables
        after.values = {name: one for name, one in after.values.items() if name not in prefixed}
        after.values |= {name: one for name, one in before.values.items() if name in {*prefixed, "@"}}

    def _include(self, typed: str) -> None:
        if program_name(typed) in ("activate", "conda.sh"):  # the runtime takes the place of a venv
            return
        if (text := self.found.read(_path(self.origin, typed))) is None:
            self.found.notes.append(
                f"{self.origin.name} reads {_shown(typed)}, which was not found: add it to the command"
            )
        else:
            self.source(text)

    def _test(self, node: Node) -> bool | None:
        operands = [value(one, self.variables) for one in node.named_children if one.type != "test_operator"]
        operator = node.child_by_field_name("operator")
        match (text_of(operator) if operator else ""), operands:
            case "-z" | "-n" as kind, [text] if UNKNOWN not in text or text == UNSET:
                return (text in ("", UNSET)) == (kind == "-z")
            case "-f" | "-r" | "-e", [path]:
                return self.found.read(_path(self.origin, path)) is not None or None
            case "=" | "==" | "-eq" | "!=" | "-ne" as kind, [left, right] if UNKNOWN not in left + right:
                return fnmatchcase(left, right) == (kind in ("=", "==", "-eq"))
        return None

    def _and_or(self, node: Node) -> bool | None:
        left, right = node.named_children[0], node.named_children[-1]
        result, is_and = self._run(left), any(one.type == "&&" for one in node.children)
        if result is None and "test_command" in {left.type, *(one.type for one in left.children)}:
            self._either([[right], []])
            return None
        # An ordinary command, such as `cd`, is taken to succeed.
        return self._run(right) if (result is not False) == is_and else result

    def _if(self, clauses: list[Node]) -> None:
        possible = []
        for clause in clauses:
            then = next((at for at, one in enumerate(clause.children) if one.type == "then"), 0)
            result = self._all(one for one in clause.children[:then] if one.is_named) if then else True
            if result is not False:
                possible.append(
                    [one for one in clause.children[then:] if one.is_named and one not in clauses]
                )
            if result:
                break
        else:
            possible.append([])
        self._either(possible)

    def _case(self, node: Node) -> None:
        subject, possible = value(node.child_by_field_name("value"), self.variables), []
        for item in (one for one in node.named_children if one.type == "case_item"):
            patterns = item.children_by_field_name("value")
            if UNKNOWN in subject or any(
                fnmatchcase(subject, value(one, self.variables)) for one in patterns
            ):
                possible.append([one for one in item.named_children if one not in patterns])
        self._either(possible if UNKNOWN in subject else possible[:1])

    def _either(self, branches: list[list[Node]]) -> None:
        """Follows each branch that may be taken. A variable on which they differ is unknown afterwards."""
        if len(branches) < 2:
            self._all(node for branch in branches for node in branch)
            return
        launches = len(self.found.launches)
        ends = [end for branch in branches if (end := self._apart(branch))]
        if len(self.found.launches) > launches:
            self.found.notes.append(
                f"{self.origin.name} starts a server under a condition, which was taken to hold"
            )
        if not ends:
            raise _Exit
        names = {name: None for end in ends for name in end.values}
        agreed = {
            name for name in names if all(end.values.get(name) == ends[0].values.get(name) for end in ends)
        }
        values = {name: ends[0].values[name] if name in agreed else [UNKNOWN] for name in names}
        self.variables = Variables(values, {name for end in ends for name in end.exported})

    def _apart(self, nodes: list[Node]) -> Variables | None:
        """Follows statements on a copy of the variables, and returns that copy unless they exit."""
        inner = _Script(self.variables.copy(), self.origin, self.found, self.functions)
        try:
            inner._all(nodes)
        except _Exit:
            return None
        return inner.variables
