"""Several patchings of one release in one process. Only the chat layer is imported again for each."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

_CHAT_LAYER = tuple(
    f"sglang.srt.{name}" for name in ("entrypoints", "parser", "function_call", "sglrig_chat")
)


class Variant:
    """`overlay` holds the files that differ from the release's, under sglang/."""

    def __init__(self, overlay: Path) -> None:
        self._files = {
            ".".join(path.relative_to(overlay).with_suffix("").parts).removesuffix(".__init__"): path
            for path in overlay.rglob("*.py")
        }
        self._modules: dict[str, ModuleType] = {}

    def find_spec(self, name: str, _path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None

    @contextmanager
    def imported(self) -> Iterator[None]:
        self._take_own()
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules = self._take_own()

    def _take_own(self) -> dict[str, ModuleType]:
        own = [name for name in sys.modules if name.startswith(_CHAT_LAYER) or name in self._files]
        return {name: sys.modules.pop(name) for name in own}
