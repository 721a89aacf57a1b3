"""What a release tells its canary. The URLs for the owner's messages are secrets, and come as variables."""

from dataclasses import dataclass, field

from sglrig.agent.hooks import firewall
from sglrig.agent.messages import ListedWorker

NOTIFY, HEARTBEAT = "SGLRIG_NOTIFY", "SGLRIG_HEARTBEAT"  # the first holds a list, as JSON


@dataclass
class CanaryWorker:
    worker: ListedWorker
    unit: str | None  # None on another machine
    rule: firewall.Rule
    model: str = ""
    exporter: str = ""  # its machine's URL, which serves that canary's report

    @property
    def pool(self) -> tuple[str, str]:
        """Returns what it has in common with the workers that can serve in its place."""
        return self.model, self.worker.role


@dataclass
class Route:
    url: str
    smg: str
    needs_key: bool
    model: str
    thinks: bool
    calls_tools: bool


@dataclass
class CanarySettings:
    restart: bool
    workers: list[CanaryWorker]
    # The rest is for the main machine only.
    routes: list[Route] = field(default_factory=list)  # one for each model
    fault_url: str = ""  # at which the proxy says what it cannot write
    notifier: list[str] = field(default_factory=list)  # the command that sends the owner's messages
    host: str = ""  # its name in them

    def serving(self, model: str) -> list[CanaryWorker]:
        return [one for one in self.workers if one.model == model]
