"""What a run of either workload has: points by their load, which it can compare with an earlier run's."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Self

from sglrig.base.console import table
from sglrig.measure.results import Measurement


class BenchmarkRun(Measurement):
    folder: ClassVar[str]  # in which runs are kept by default
    load_names: ClassVar[list[str]]  # of the first parts of a load, which a comparison shows
    figures: ClassVar[dict[str, str]]  # the title of each field that is compared
    same_loads: ClassVar[str]  # how to get two runs with a point in common

    @abstractmethod
    def by_load(self) -> Mapping[tuple[object, ...], object]:
        """Returns its points. Those of two runs can be compared if their loads are the same."""

    @abstractmethod
    def as_table(self) -> str: ...

    @abstractmethod
    def warnings(self, earlier: Self | None) -> Iterator[str]: ...

    @abstractmethod
    def draw(self, path: Path, earlier: Self | None) -> None: ...

    def comparison(self, earlier: Self) -> str:
        """Returns the two runs side by side, or nothing if they have no point in common."""
        before, rows = earlier.by_load(), []
        for load, point in self.by_load().items():
            if load in before:
                pairs = [(getattr(before[load], name), getattr(point, name)) for name in self.figures]
                changes = [f"{then:.1f} -> {now:.1f} ({now / then:.2f} x)" for then, now in pairs]
                rows.append([*load[: len(self.load_names)], *changes])
        heads = [*self.load_names, *self.figures.values()]
        body = table([heads, *rows], right=range(len(heads)))
        return f"from {earlier.label}\nto   {self.label}\n{body}" if rows else ""
