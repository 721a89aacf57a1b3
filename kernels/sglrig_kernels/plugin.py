"""SGLang's entry point. SGLang only logs a hook that fails, so each process also reports on its own."""

import json
import logging
import os
import pkgutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sglrig_kernels import ampere, stock
from sglrig_kernels.dispatch import MODES, Dispatcher
from sglrig_kernels.home import write_json
from sglrig_kernels.table import MODE, STOCK, Key, own_key

logger = logging.getLogger(__name__)
_MOST_REASONS = 4  # one may name a size, and so differ at each call


@dataclass
class Report:
    """Kept as kernels-PID.json in the folder that SGLRIG_KERNELS_REPORTS names, or in systemd's."""

    mode: str
    hooks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    served: dict[str, list[str]] = field(default_factory=dict)
    reasons: dict[str, list[str]] = field(default_factory=dict)  # why stock served
    key: Key | None = None  # of the table that it looked for

    def note(self, what: str, backend: str) -> None:
        if what == "table":
            self.key = own_key(self.mode)
        self._add(self.served.setdefault(what, []), backend)

    def explain(self, what: str, why: str) -> None:
        if len(reasons := self.reasons.setdefault(what, [])) < _MOST_REASONS:
            self._add(reasons, why)

    def write(self) -> None:
        logger.log(
            logging.ERROR if self.problems else logging.INFO, "sglrig_kernels: %s", json.dumps(asdict(self))
        )
        if folder := os.environ.get("SGLRIG_KERNELS_REPORTS") or os.environ.get("RUNTIME_DIRECTORY"):
            write_json(Path(folder, f"kernels-{os.getpid()}.json"), asdict(self))

    def _add(self, known: list[str], text: str) -> None:
        if text not in known:
            known.append(text)
            self.write()


def register() -> None:
    report = Report(os.environ.get(MODE, "auto"))
    if report.mode not in MODES:
        report.problems.append(f"SGLRIG_KERNELS is {report.mode!r}: use {', '.join(MODES)}")
    elif report.mode != STOCK:
        has_stock = not ampere.is_taken()
        _hook(Dispatcher(report.mode, report.note, report.explain, has_stock), report)
        if not has_stock:
            _take_the_ampere_route(report)
    report.write()


def _take_the_ampere_route(report: Report) -> None:
    try:
        ampere.register_settings()
        ampere.lift_gates()
        report.hooks.append("ampere")
    except Exception as error:  # importing SGLang's modules can raise anything
        report.problems.append(f"the Ampere route: {type(error).__name__}: {error}")


def _hook(dispatcher: Dispatcher, report: Report) -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    hooks = {
        "attention": dispatcher.attention,
        "indexer": dispatcher.indexer,
        "torch indexer": dispatcher.indexer,
        "heads": dispatcher.heads,
    }
    for role, hook in hooks.items():
        place = stock.place_of(role)
        # Older releases lack two of the four. And fewer heads are safe only behind our attention.
        if place is None or (role == "heads" and "attention" not in report.hooks):
            continue
        try:
            before = pkgutil.resolve_name(place)
            HookRegistry.register(place.replace(":", "."), hook, HookType.AROUND)
            HookRegistry.apply_hooks()
            if pkgutil.resolve_name(place) is before:
                raise RuntimeError("SGLang did not apply the hook")
            report.hooks.append(role)
        except Exception as error:  # importing a kernel's module can raise anything
            report.problems.append(f"{role}: {type(error).__name__}: {error}")
    for roles in (("attention",), ("indexer", "torch indexer")):
        if not any(map(stock.place_of, roles)):
            report.problems.append(f"{roles[0]}: this SGLang has no function that we know")
