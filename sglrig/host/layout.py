"""Where a deploy keeps things on a host."""

from pathlib import Path

USER = "sglrig"
HOME = Path("/var/lib/sglrig")  # weights and compile caches: they outlive every release
ROOT = Path("/opt/sglrig")
TOOLS = ROOT / "tools"
UV = TOOLS / "uv"
BUNDLE = TOOLS / "runtime.pyz"
PYTHONS = TOOLS / "python"  # used only where the host's own Python does not suit the lock
FILES = TOOLS / "files"  # the helpers and the monitoring's configuration, named by their content
RUNTIMES = ROOT / "runtimes"
STATE = ROOT / "state.json"
PENDING = ROOT / "pending.json"  # the guard's way back, during a switch
SECRETS = ROOT / "secrets"
API_KEY = SECRETS / "api-key"
HUB_TOKEN = SECRETS / "hub-token"
LOCK = Path("/run/sglrig-deploy.lock")
CANARY = Path("/run/sglrig-canary/last.json")
MOUNTS = Path("/run/sglrig-mounts")  # in a worker's unit, the weights that lie in someone's home
UNITS = Path("/etc/systemd/system")
TARGET = "sglrig.target"
CANARY_UNIT = "sglrig-canary.service"
CANARY_TIMER = "sglrig-canary.timer"
BOOT_LINK = UNITS / "multi-user.target.wants" / TARGET
MARK = "# Written by sglrig"  # a unit without it is never overwritten or deleted
OWNED = (RUNTIMES, TOOLS, SECRETS, PENDING, STATE)  # anything else in ROOT is not sglrig's to delete
