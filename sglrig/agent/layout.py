"""Where a deploy keeps things on a host."""

from pathlib import Path

MAIN = ""  # the machine that has the router and the state; any other goes by its `ssh`
USER = "sglrig"  # of the workers and the monitoring
ROUTER_USER = "sglrig-router"  # the only service that can read a key
HOME = Path("/var/lib/sglrig")  # weights and compile caches: they outlive every release
HUB_CACHE = HOME / ".cache/huggingface/hub"
ROUTER_STATE = HOME / "services/router"
USAGE = ROUTER_STATE / "usage.json"
RECORDS = ROUTER_STATE / "requests.db"
ROOTS_CACHES = Path("/root/.cache")  # uv keeps the runtimes' packages there
ROOT = Path("/opt/sglrig")
TOOLS = ROOT / "tools"
UV = TOOLS / "uv"
RECIPE = TOOLS / "runtime.pyz"
UNPACKED = TOOLS / "unpacked"  # packages whose units would clash with the owner's own
PYTHONS = TOOLS / "python"  # used only where the host's own Python does not suit the lock
FILES = TOOLS / "files"  # the agent's archives and the monitoring's configuration, named by their content
RUNTIMES = ROOT / "runtimes"
COMPLETE = ".complete"  # in a runtime, the last file that its build writes
STATE = ROOT / "state.json"
PENDING = ROOT / "pending.json"  # during a change, what the automatic rollback restores
ROLLBACK_ARCHIVE = ROOT / "rollback.pyz"
SECRETS = ROOT / "secrets"
API_KEY = SECRETS / "api-key"
NAMED_KEYS = SECRETS / "keys.json"
HUB_TOKEN = SECRETS / "hub-token"
RUN = Path("/run")
LOCK = Path("/run/sglrig-deploy.lock")
ACTIVITY = Path("/run/sglrig-deploy.json")  # what the lock's holder is doing
CANARY = Path("/run/sglrig-canary/last.json")
INCIDENTS = CANARY.with_name("incidents.json")  # what the owner has been told, and is still to be told
MOUNTS = Path("/run/sglrig-mounts")  # in a worker's unit, the weights that lie in someone's home
UNITS = Path("/etc/systemd/system")
TARGET = "sglrig.target"
ROUTER_UNIT = "sglrig-router.service"
ROUTER_SOCKET = "sglrig-router.socket"
ROUTER_RUN = Path("/run/sglrig-router")
ROUTER_STARTED_FROM = ROUTER_RUN / "unit"  # a copy of its unit's text, while it runs
ROLLBACK_UNIT = "sglrig-rollback.service"
CANARY_UNIT = "sglrig-canary.service"
CANARY_TIMER = "sglrig-canary.timer"
MONITORS = ("exporter", "prometheus", "grafana")
MONITOR_UNITS = tuple(f"sglrig-{name}.service" for name in MONITORS)
CARD_JOBS = ("sglrig-tune-*", "sglrig-test-*")  # transient units that hold a worker's cards
AT_BOOT = UNITS / "multi-user.target.wants"
BOOT_LINK = AT_BOOT / TARGET
MARK = "# Written by sglrig"  # a unit without it is never overwritten or deleted
# Anything else in ROOT is not sglrig's to delete. The state is last, so that `remove` can be run again.
OWNED = (RUNTIMES, TOOLS, SECRETS, RECORDS, CANARY.parent, STATE)
