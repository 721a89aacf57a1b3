"""Where a deploy keeps things on a host."""

from pathlib import Path

USER = "sglrig"
HOME = Path("/var/lib/sglrig")  # weights and compile caches: they outlive every release
ROOT = Path("/opt/sglrig")
TOOLS = ROOT / "tools"
UV = TOOLS / "uv"
BUNDLE = TOOLS / "runtime.pyz"
PYTHONS = TOOLS / "python"  # used only where the host's own Python does not suit the lock
ONHOST = TOOLS / "onhost"
RUNTIMES = ROOT / "runtimes"
STATE = ROOT / "state.json"
UNITS = Path("/etc/systemd/system")
TARGET = "sglrig.target"
BOOT_LINK = UNITS / "multi-user.target.wants" / TARGET
MARK = "# Written by sglrig"  # a unit without it is never overwritten or deleted
OWNED = (RUNTIMES, TOOLS, STATE)  # anything else in ROOT is not sglrig's to delete
