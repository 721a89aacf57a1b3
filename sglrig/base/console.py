"""All that sglrig prints. Results go to stdout; progress and errors go to stderr."""

import re
import sys
import threading
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from sglrig.base import hints
from sglrig.base.errors import Refused

HEARTBEAT_SECONDS = 30
POSITION = ContextVar("position", default="")  # such as "step 2 of 9", while that step runs
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escapes control characters.

    Host files, journals and models supply text, and none of it may drive the terminal.
    """
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", _COLOUR.sub("", text))


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    # A closed terminal must not stop the clean-up that is being reported.
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def warn(text: str, evidence: str = "") -> None:
    note("\n".join([f"warning: {text}", *(f"  | {line}" for line in evidence.splitlines())]))


def table(rows: Iterable[Sequence[object]], right: Container[int] = ()) -> str:
    """Lays rows out in columns. Those in `right` hold numbers."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid, console = Table.grid(padding=(0, 2)), Console(width=100_000, color_system=None)
    for row in rows:
        cells = (printable(str(cell)) for cell in row)
        grid.add_row(
            *(Text(cell, justify="right" if at in right else "left") for at, cell in enumerate(cells))
        )
    with console.capture() as printed:
        console.print(grid)
    return "\n".join(map(str.rstrip, printed.get().splitlines()))


def confirmed(question: str) -> bool:
    """Asks at a terminal. Without one, nobody can answer, so it refuses."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise Refused(f"there is no terminal at which to ask: {question}", f"to go on, add {hints.yes()}")
    note(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


class Progress:
    """A long step's current activity: live on a terminal, and a line now and then in a log."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.detail = ""
        self.failed = False
        self._started, self._position = time.monotonic(), POSITION.get()

    def elapsed(self) -> str:
        return f"{time.monotonic() - self._started:.0f} s"

    @property
    def heading(self) -> str:
        return f"{printable(self.title)} ({', '.join(filter(None, [self._position, self.elapsed()]))})"

    def __str__(self) -> str:
        detail = " ".join(printable(self.detail).split())[:110]
        return f"{self.heading} {detail}".rstrip()


@contextmanager
def step(title: str) -> Iterator[Progress]:
    progress = Progress(title)
    with _spinner(progress) if sys.stderr.isatty() else _heartbeat(progress):
        yield progress
    note(f"{'!!' if progress.failed else 'ok'}  {progress.heading}")


@contextmanager
def _spinner(progress: Progress) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")

    def frame() -> Spinner:
        spinner.update(text=Text(f"  {progress}", no_wrap=True, overflow="ellipsis"))
        return spinner

    with Live(get_renderable=frame, console=Console(stderr=True), transient=True):
        yield


@contextmanager
def _heartbeat(progress: Progress) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        pause = 3
        while not done.wait(pause):
            note(f"..  {progress}")
            pause = HEARTBEAT_SECONDS

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
