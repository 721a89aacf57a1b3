"""Reaches the records of a host's requests: a deployed host's, or those of `sglrig run` on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sglrig.agent import layout, records
from sglrig.agent.records import RecordFilter, RecordsFile
from sglrig.agent.router import RECORDS_FILE, VALID_ID
from sglrig.agent.router.record import Record
from sglrig.base import hints
from sglrig.base.durations import span
from sglrig.base.errors import Refused
from sglrig.host.endpoints import plan_under_run
from sglrig.host.records import Records
from sglrig.host.remote.agent import Agent
from sglrig.host.remote.connection import Connection
from sglrig.host.remote.connections import Connections
from sglrig.host.state import deployed_plan
from sglrig.plan import make_plan
from sglrig.plan.model import LOCAL, HostRef, Plan


@dataclass(frozen=True)
class RequestRecords:
    agent: Agent
    plan: Plan
    path: Path = layout.RECORDS

    @property
    def file(self) -> RecordsFile:
        kept = self.plan.router.proxy.retention
        return RecordsFile(str(self.path), kept.text_seconds if kept else 0)

    def find(self, wanted: RecordFilter) -> list[Record]:
        return self.agent.call(records.find_records, self.file, wanted)

    def texts(self, record: Record) -> dict[str, str]:
        return self.agent.call(records.kept_texts, self.file, record.number)

    def named(self, typed: str) -> list[Record]:
        """Returns the requests with that id, of which a client may have sent several."""
        if found := self.find(RecordFilter(id=request_id(typed))):
            return found
        raise Refused(f"{self.plan.host} has no record of the request {typed.strip()}", self.what_is_kept)

    @property
    def what_is_kept(self) -> str:
        if kept := self.plan.router.proxy.retention:
            return f"it keeps records for {span(kept.seconds)}, or until they fill router.records_size"
        return f"its release keeps none. To begin: {hints.command('deploy', self.plan.file)}"


def request_id(typed: str) -> str:
    if not VALID_ID.fullmatch(named := typed.strip()):
        raise Refused(
            f"{named!r} is not a request's id",
            "an answer has one in its body, and in its header x-request-id",
        )
    return named


@contextmanager
def request_records(host: HostRef) -> Iterator[RequestRecords]:
    running = plan_under_run(host)
    if running or (host.ssh == LOCAL and not layout.STATE.exists()):
        plan = running or make_plan(str(Path(host.file).absolute()), host.ssh)
        yield RequestRecords(Agent(Connection()), plan, Records.of(host).router_state / RECORDS_FILE)
        return
    with Connections(host) as connections:
        yield RequestRecords(Agent(connections.main), deployed_plan(connections))
