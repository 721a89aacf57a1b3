"""Where a deploy keeps things on a host."""

from pathlib import Path

USER = "sglrig"
HOME = Path("/var/lib/sglrig")  # weights and compile caches: they outlive every release
ROOT = Path("/opt/sglrig")
UV = ROOT / "bin" / "uv"
RUNTIMES = ROOT / "runtimes"
STATE = ROOT / "state.json"
UNITS = Path("/etc/systemd/system")
TARGET = "sglrig.target"
