"""Which series is nearest to an SGLang that has none."""

from collections import Counter
from collections.abc import Sequence

from sglrig.runtime.custom import is_release
from sglrig.runtime.packages import stock_tree
from sglrig.runtime.patching.own import read_file
from sglrig.runtime.patching.series import load_series
from sglrig.runtime.patching.store import nearest


def origins_of(name: str, among: Sequence[str]) -> list[str]:
    """Returns the series, the nearest first.

    A release goes by its number. A commit goes by its text, since its number is whatever its last tag was.
    """
    if not is_release(name):
        targets = {target for version in among for target in load_series(version).targets}
        return sorted(among, key=lambda version: sum(_lines_apart(name, version, one) for one in targets))
    ordered: list[str] = []
    while rest := [version for version in among if version not in ordered]:
        ordered.append(nearest(name, rest))
    return ordered


def _lines_apart(one: str, other: str, file: str) -> int:
    first, second = (
        Counter((read_file(stock_tree(name), file) or b"").splitlines()) for name in (one, other)
    )
    return (first - second).total() + (second - first).total()
