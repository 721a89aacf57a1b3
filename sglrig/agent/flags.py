"""A command's flags as a mapping, read as argparse reads them."""

from collections.abc import Iterable

# True: the flag alone. False: leave the flag out. Otherwise the words that follow it.
FlagValue = bool | str | list[str]
Flags = dict[str, FlagValue]


def spells(typed: str, name: str) -> bool:
    """Whether what was typed names that flag. argparse takes any unambiguous beginning."""
    return name.startswith(typed)


def flag_value(flags: Flags, name: str) -> FlagValue:
    """Returns a flag's value. If it has several spellings, the last one wins."""
    given = [value for typed, value in flags.items() if spells(typed, name) and value is not False]
    return given[-1] if given else False


def words_of(flags: Flags) -> list[str]:
    words = []
    for name, value in flags.items():
        if isinstance(value, str):
            words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
        elif value:
            words += [f"--{name}"] if value is True else [f"--{name}", *value]
    return words


def flags_in(words: Iterable[str]) -> Flags:
    """Reverses `words_of`. The words before the first flag are left out."""
    found: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        if word.startswith("--"):
            name, joined, value = word[2:].partition("=")
            values = found[name] = [value] if joined else []
        else:
            values.append(word)
    return {name: given[0] if len(given) == 1 else given or True for name, given in found.items()}
