"""What another SGLang does to a host's flags and variables."""

import difflib
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from sglrig.agent.flags import spells
from sglrig.base.errors import Failed, tail
from sglrig.plan.model import Service
from sglrig.runtime.packages import stock_tree
from sglrig.series.harness import Harness


class Setting(BaseModel):
    """A flag or a variable."""

    field: str | None = None  # where a flag's value goes
    default: str | None = None
    choices: list[str] = []
    successor: str | None = None
    retired: str | None = None  # it is still taken, with this warning
    refused: str | None = None


@dataclass(frozen=True)
class KnownSettings:
    flags: dict[str, Setting]
    variables: dict[str, Setting]

    @classmethod
    def of(cls, harness: Harness, workers: Sequence[Service]) -> "KnownSettings":
        """Has the workers' variables too, if the source reads them without declaring them."""
        result = harness.job(do="settings", overlay=str(harness.stock))
        if "crash" in result:
            raise Failed(f"cannot read the flags of SGLang {harness.version}", evidence=tail(result["crash"]))
        flags, variables = (
            {name: Setting(**one) for name, one in result[kind].items()} for kind in ("flags", "variables")
        )
        names = "\n".join({name for worker in workers for name in worker.env})
        search = ["grep", "-rhowF", "--include=*.py", "-f", "-", str(stock_tree(harness.version) / "sglang")]
        read = subprocess.run(search, input=names, capture_output=True, text=True).stdout.split()
        return cls(flags, dict.fromkeys(read, Setting()) | variables)


def changes_to_own(workers: Sequence[Service], old: KnownSettings, new: KnownSettings) -> list[str]:
    """Returns a line for each flag and variable of the workers that the new SGLang treats in another way."""
    lines = []
    for worker in workers:
        for flag, values in _flags_of(worker, old):
            lines.append(_change(flag, values, old.flags, new.flags))
        for name in worker.env:
            lines.append(_change(name, [], old.variables, new.variables))
    return list(dict.fromkeys(filter(None, lines)))


def other_defaults(workers: Sequence[Service], old: KnownSettings, new: KnownSettings) -> list[str]:
    """Returns the new defaults of what no worker sets. These change a host that changes nothing."""
    names = {name for worker in workers for name in (*worker.env, *dict(_flags_of(worker, old)))}
    seen = {old.flags[name].field for name in names if name in old.flags}
    lines = []
    for before, after in ((old.flags, new.flags), (old.variables, new.variables)):
        for name, one in before.items():
            if (
                name in after
                and name not in names
                and one.field not in seen
                and _has_new_default(one, after[name])
            ):
                lines.append(f"{name}: {one.default} becomes {after[name].default}")
                seen.add(one.field or name)
    return sorted(lines)


def _flags_of(worker: Service, old: KnownSettings) -> Iterator[tuple[str, list[str]]]:
    """Yields each flag with its values. One that is abbreviated gets its whole name, as argparse gives it."""
    for typed, value in worker.flags.items():
        longer = [name for name in old.flags if spells(typed, name.removeprefix("--"))]
        values = [] if isinstance(value, bool) else [value] if isinstance(value, str) else value
        yield longer[0] if len(longer) == 1 else f"--{typed}", values


def _has_new_default(before: Setting, after: Setting) -> bool:
    is_live = not any((one.retired or one.refused or one.successor) for one in (before, after))
    return is_live and None not in (before.default, after.default) and before.default != after.default


def _change(name: str, values: list[str], old: dict[str, Setting], new: dict[str, Setting]) -> str | None:
    before, after = old.get(name), new.get(name)
    if after is None:
        return _removed(name, before, old, new) if before else None
    if after.refused:
        return f"{name} is removed: {after.refused}"
    if after.successor:
        return f"{name} is renamed to {after.successor}, and the old name still works"
    if after.retired:
        return f"{name} is deprecated: {after.retired}"
    if refused := [value for value in values if after.choices and value not in after.choices]:
        return f"{name} no longer takes {refused[0]}: use {', '.join(after.choices)}"
    if before and _has_new_default(before, after):
        return f"{name} has a new default, {after.default} for {before.default}. This host sets its own"
    return None


def _removed(name: str, before: Setting, old: dict[str, Setting], new: dict[str, Setting]) -> str:
    heirs = [one for one, setting in new.items() if before.field and setting.field == before.field]
    if successor := before.successor or next(iter(heirs), None):
        return f"{name} is renamed to {successor}"
    similar = difflib.get_close_matches(name, new.keys() - old.keys(), n=2, cutoff=0.8)
    return f"{name} is removed" + (f". New and similar: {', '.join(similar)}" if similar else "")
