"""The built-in questions. They are generated from fixed seeds, so each run asks the same ones.

A question's id pairs it with its answer in a stored evaluation. If a generator changes, raise _EDITION.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from sglrig.verify.filler import filler

BOXED = "Put the final answer in \\boxed{}."
_EDITION = 1
_LEVELS = 8
_ASKED_OF_ONE_TEXT = 10
_ANIMALS = "otter heron badger falcon lynx walrus gecko bison marten ibis".split()  # noqa: SIM905
_METALS = "copper silver nickel cobalt iron bronze zinc tin".split()  # noqa: SIM905
_AWKWARD = (
    'print("done\\n")',
    "if a < b && c > d {",
    "größe = {'süd': [1, 2]}",
    "path = r'C:\\temp\\new'",
    '{"retries": 3, "quiet": null}',
    "echo $HOME | tr -d '/' > 007.txt",
)


@dataclass(frozen=True)
class Question:
    id: str
    task: str
    text: str
    answer: str = ""
    tools: list[dict[str, Any]] = field(default_factory=list)
    call: dict[str, Any] | None = None  # the right one's name and arguments


def reasoning(count: int) -> Iterator[Question]:
    """Yields problems from one step to dozens, so that a small model and a large one both have some right."""
    for number in range(count):
        random, level = Random(f"reasoning {number}"), number % _LEVELS
        kind = _stock if level < 3 else random.choice([_stock, _recurrence, _swaps])
        text, answer = kind(level, random)
        yield Question(f"reasoning-{_EDITION}-{number}", "reasoning", f"{text} {BOXED}", str(answer))


def _stock(level: int, random: Random) -> tuple[str, int]:
    most = 9 if level < 2 else 10 ** (level // 2)
    held = random.randint(2, most)
    lines = [f"A shop has {held} boxes."]
    for _ in range(max(1, level * (1 if level < 3 else 2))):
        amount, times = random.randint(2, most), random.randint(2, 9)
        moves = {f"It gets {amount} more.": amount}
        if amount < held:
            moves[f"It sells {amount}."] = -amount
        if level > 2:
            moves[f"{times} vans each bring {amount}."] = times * amount
            moves[f"It packs groups of {times}, and throws away the boxes left over."] = -(held % times)
        lines.append(random.choice(list(moves)))
        held += moves[lines[-1]]
    return f"{' '.join(lines)} How many boxes does the shop have now?", held


def _recurrence(level: int, random: Random) -> tuple[str, int]:
    factor, added, value = (random.randint(11, 97) for _ in range(3))
    modulus, steps = random.choice([997, 1009, 4999, 7919]), 2 * level
    code = (
        f"x = {value}\nfor i in range({steps}):\n    x = ({factor} * x + {added} * i) % {modulus}\nprint(x)"
    )
    for step in range(steps):
        value = (factor * value + added * step) % modulus
    return f"```python\n{code}\n```\nWhat does this program print?", value


def _swaps(level: int, random: Random) -> tuple[str, int]:
    held = dict(zip(_METALS, random.sample(range(10, 100), len(_METALS)), strict=True))
    lines = [f"The {metal} jar holds {coins} coins." for metal, coins in held.items()]
    for _ in range(4 * level):
        one, other = random.sample(_METALS, 2)
        held[one], held[other] = held[other], held[one]
        lines.append(f"The {one} and {other} jars swap their coins.")
    asked = random.choice(_METALS)
    return f"{' '.join(lines)} How many coins are in the {asked} jar now?", held[asked]


def tool_calls(count: int) -> Iterator[Question]:
    """Yields requests that each have one right call, with nested values and text that needs escaping."""
    kinds = (_read, _edit, _run, _ticket)
    for number in range(count):
        text, name, arguments = kinds[number % len(kinds)](Random(f"tools {number}"))
        call = {"name": name, "arguments": arguments}
        yield Question(f"tools-{_EDITION}-{number}", "tools", f"{text} Make one call.", "", _TOOLS, call)


_Call = tuple[str, str, dict[str, Any]]


def _path(random: Random) -> str:
    return f"src/{random.choice(_ANIMALS)}/{random.choice(_METALS)}_{random.randrange(100):02}.py"


def _read(random: Random) -> _Call:
    path, first, count = _path(random), random.randint(2, 4000), random.randint(5, 90)
    text = f"Show me lines {first} to {first + count - 1} of {path}, both included."
    return text, "read_file", {"path": path, "first_line": first, "line_count": count}


def _edit(random: Random) -> _Call:
    path, (old, new), everywhere = _path(random), random.sample(_AWKWARD, 2), random.random() < 0.5
    which = "every occurrence" if everywhere else "only the first occurrence"
    text = f"In {path}, replace {which} of `{old}` with `{new}`. The backticks are not part of the text."
    return text, "edit_file", {"path": path, "old": old, "new": new, "everywhere": everywhere}


def _run(random: Random) -> _Call:
    words = ["pytest", "-x", _path(random), "--maxfail", str(random.randint(2, 9))]
    minutes, seed = random.randint(2, 19), f"{random.randrange(1000):05}"
    text = f"Run `{' '.join(words)}` with the variable SEED set to {seed}, for at most {minutes} minutes."
    return text, "run", {"argv": words, "env": {"SEED": seed}, "seconds": 60 * minutes}


def _ticket(random: Random) -> _Call:
    title, severity = f"The {random.choice(_ANIMALS)} build hangs", random.choice(["low", "high", "urgent"])
    places = [{"path": _path(random), "line": random.randint(1, 900)} for _ in range(random.randint(2, 4))]
    where = ", then ".join(f"line {one['line']} of {one['path']}" for one in places)
    text = f'File a ticket of {severity} severity, titled "{title}". Its places, in order, are {where}.'
    return text, "file_ticket", {"title": title, "severity": severity, "places": places}


def _object(**properties: str | dict[str, Any]) -> dict[str, Any]:
    typed = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    return {"type": "object", "properties": typed, "required": list(typed), "additionalProperties": False}


_FUNCTIONS = {
    "read_file": (
        "Returns some lines of a file. The first line of a file is line 1.",
        _object(path="string", first_line="integer", line_count="integer"),
    ),
    "edit_file": (
        "Replaces text in a file. The file need not be read first.",
        _object(path="string", old="string", new="string", everywhere="boolean"),
    ),
    "run": (
        "Runs a program without a shell, and stops it after that many seconds.",
        _object(
            argv={"type": "array", "items": {"type": "string"}},
            env={"type": "object", "additionalProperties": {"type": "string"}},
            seconds="integer",
        ),
    ),
    "file_ticket": (
        "Reports a fault.",
        _object(
            title="string",
            severity={"type": "string", "enum": ["low", "high", "urgent"]},
            places={"type": "array", "items": _object(path="string", line="integer")},
        ),
    ),
}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
    for name, (description, parameters) in _FUNCTIONS.items()
]


def recall(count: int, tokens: int, tokens_per_line: float) -> Iterator[Question]:
    """Yields questions on codes that are spread through a long text.

    Ten share each text, so the prefix cache serves most of their prompts.
    """
    lockers = [f"{metal} {animal}" for metal in _METALS for animal in _ANIMALS]
    for number in range(count):
        random, turn = Random(f"recall {number // _ASKED_OF_ONE_TEXT}"), number % _ASKED_OF_ONE_TEXT
        names = random.sample(lockers, _ASKED_OF_ONE_TEXT)
        codes = random.sample(range(100_000, 1_000_000), _ASKED_OF_ONE_TEXT)
        lines = filler(max(0, round(tokens / tokens_per_line) - len(names) - 2), random)
        depths = [round((at + random.random()) / len(names) * len(lines)) for at in range(len(names))]
        for depth, name, code in reversed(list(zip(depths, names, codes, strict=True))):
            lines.insert(depth, f"The code of the {name} locker is {code}.")
        text = "\n".join([*lines, f"\nWhat is the code of the {names[turn]} locker?"])
        yield Question(f"recall-{_EDITION}-{tokens}-{number}", "recall", text, str(codes[turn]))
