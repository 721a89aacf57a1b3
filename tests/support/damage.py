"""Well-formed calls with one piece of damage, of the kinds that models make."""

import re
from dataclasses import dataclass

from tests.support.outputs import D, written

_LINES = ("ls -la", "  pass", "", "a < b", "<b>bold</b>", "x = {'a': 1}", "日本", "y" * 300)
_MARKUP_IN_A_VALUE = {
    "qwen": (
        "grep -c '</parameter>' job.xml",
        "grep '<parameter=timeout>' log",
        '  <parameter name="a">1</parameter>',
        '<parameter name="a">\n1\n</parameter>',
        "  </parameter>",
        "</parameter>",
        "</function>",
        "</tool_call>",
        written("qwen", [{"command": "inner", "timeout": 1}]),
    ),
    "0731": (
        f"echo '</{D}invoke>'",
        f"</{D}tool_calls>",
        f'<{D}parameter name="x" string="true">',
        written("0731", [{"command": "inner", "timeout": 1}]),
    ),
}
_LONE_TAGS = ("</parameter>", f'<{D}parameter name="x" string="true">')
_TAG = re.compile(r"</?(?:｜DSML｜|tool_call|function|parameter)[^<>]*>")


@dataclass(frozen=True)
class Damaged:
    output: str
    calls: list  # the arguments that the model meant
    how: str
    has_two_readings: bool = False  # another intention gives the same text, so no reader can be sure


def damaged(model, random):
    """Damages either one tag or one value, since two such faults can look like none."""
    calls = [_arguments(random) for _ in range(random.randint(1, 3))]
    if random.random() < 0.3:
        call, markup = random.choice(calls), random.choice(_MARKUP_IN_A_VALUE[model])
        lines = call["command"].split("\n")
        lines.insert(random.randint(0, len(lines)), markup)
        call["command"] = "\n".join(lines)
        return Damaged(written(model, calls), calls, f"a value holds {markup!r}", markup in _LONE_TAGS)
    text = written(model, calls)
    tag = random.choice(list(_TAG.finditer(text)))
    changed = random.choice(_spellings(model, tag[0], random))
    end = tag.end() + (model == "qwen" and not changed)  # its line goes with it
    return Damaged(
        text[: tag.start()] + changed + text[end:],
        calls,
        f"{tag[0]} became {changed!r}",
        changed == "</parameter>\n</parameter>",
    )


def _arguments(random):
    command = "\n".join(["make", *random.choices(_LINES, k=random.randint(0, 3)), "done"])
    given = [
        ("command", command),
        *random.sample([("timeout", 5), ("items", ["a", 1])], random.randint(0, 2)),
    ]
    return dict(random.sample(given, len(given)))


def _spellings(model, tag, random):
    word = re.search("tool_calls?|invoke|function|parameter", tag)[0]
    at = random.randrange(len(word))
    spellings = [
        "",
        tag.replace(word, word[:at] + word[at + 1 :], 1),
        tag.replace(word, f"{word}s", 1),
        tag[:-1],
    ]
    if tag.startswith("</"):
        spellings += [f"{tag}\n{tag}", tag.replace(word, ""), tag.replace("/", "")]
        spellings += [tag.replace(D, ""), tag.replace("｜", "|")] if model != "qwen" else []
    return spellings
