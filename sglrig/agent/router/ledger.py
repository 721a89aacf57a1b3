"""Accounts for each request in the journal, in the counts and in the records."""

import logging
import secrets
import time
from dataclasses import dataclass, field

from aiohttp import web

from sglrig.agent.router import OWN_CLIENT, PROBE, REQUEST_ID, VALID_ID
from sglrig.agent.router.affinity import Conversation
from sglrig.agent.router.forwarding import Asked
from sglrig.agent.router.keys import ANONYMOUS, CANARY, OWNER, Caller
from sglrig.agent.router.listener import is_from_here
from sglrig.agent.router.oddities import Oddities
from sglrig.agent.router.record import HUNG_UP, ROUTER_STOPPED, TOKEN_COUNTS, Record, without_quotes
from sglrig.agent.router.recorder import Recorder
from sglrig.agent.router.replies import ClientReply
from sglrig.agent.router.usage import Usage

APIS = {
    "/v1/chat/completions": "chat",
    "/v1/completions": "completions",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/messages/count_tokens": "count_tokens",
}
_STRANGERS_SECONDS = 1  # between two records without a key, so that a scan cannot push the others out


@dataclass(slots=True)
class LedgerEntry:
    """One request, while it is answered."""

    record: Record
    reply: ClientReply
    path: str
    is_kept: bool
    keeps_text: bool
    asked: Asked = field(default_factory=Asked)
    conversation: Conversation | None = None
    started: float = field(default_factory=time.monotonic)
    has_hung_up: bool = False
    goes_on: bool = False  # in the background, after its handler has returned

    @property
    def is_the_canarys(self) -> bool:
        return self.record.id == PROBE

    def note_progress(self) -> None:
        if self.record.first_token_seconds is None and self.reply.has_tokens:
            self.record.first_token_seconds = round(time.monotonic() - self.started, 4)


class Ledger:
    def __init__(self, usage: Usage, recorder: Recorder | None = None) -> None:
        self.usage, self._recorder, self._oddities = usage, recorder, Oddities()
        self.is_closing = False  # a request that is cancelled now was not abandoned
        self._number, self._last_stranger = 0, 0.0

    def begin(self, request: web.Request, caller: Caller | None) -> LedgerEntry:
        own, now = request.headers.get(REQUEST_ID, ""), time.time()
        is_probe = own == PROBE and caller in (OWNER, ANONYMOUS) and is_from_here(request)
        keeps_own = is_probe or (VALID_ID.fullmatch(own) and own != PROBE)
        self._number = max(self._number + 1, int(now * 1e6))
        record = Record(
            self._number,
            own if keeps_own else f"req-{secrets.token_hex(8)}",
            APIS.get(request.path, "") if request.method == "POST" else "",
            client=storable(request.headers.get("User-Agent")),
            key=CANARY if is_probe else caller.name if caller else None,
        )
        is_kept = bool(record.api) and not is_probe
        if is_kept and not caller:
            is_kept = abs(now - self._last_stranger) >= _STRANGERS_SECONDS
            self._last_stranger = now if is_kept else self._last_stranger
        # `sglrig prompt` sends a kept text again, which must not keep it any longer.
        keeps_text = bool(
            self._recorder and self._recorder.keeps_text and is_kept and record.client != OWN_CLIENT
        )
        return LedgerEntry(record, ClientReply(request.path, keeps_text), request.path, is_kept, keeps_text)

    def note_the_request(self, entry: LedgerEntry, body: bytes) -> None:
        """Records a request as soon as it has arrived, since one that hangs may never end."""
        if self._recorder and entry.is_kept:
            self._recorder.save(entry.record)
            if entry.keeps_text:
                self._recorder.save_text(entry.record, "request", body)

    def end(self, entry: LedgerEntry) -> None:
        record, reply = entry.record, entry.reply
        if not record.api:
            return
        is_cut_short = entry.has_hung_up and not (reply.finish_reason or reply.error or record.error)
        _complete(record, entry)
        if is_cut_short and self.is_closing:
            record.error = ROUTER_STOPPED
        is_abandoned = is_cut_short and not self.is_closing
        record.status = record.status or (HUNG_UP if is_abandoned else None)
        # A benchmark asks for an exact number of tokens, whatever they say.
        is_judged = not entry.asked.ignores_the_end and bool(reply.finish_reason or is_abandoned)
        record.odd = self._oddities.of(record, reply, is_abandoned) if is_judged else []
        is_a_clients = is_judged and not entry.is_the_canarys and record.client != OWN_CLIENT
        self.usage.count(record, is_a_clients)
        if is_a_clients:
            self.usage.recent.add(record, reply.remarks.get("drafted", (0, 0)))
        if not entry.is_the_canarys:
            logging.info("%s", _line(record, entry.path))
        if self._recorder and entry.is_kept:
            self._recorder.save(record)
            if entry.keeps_text and record.attempts:
                self._recorder.save_text(record, "reply", reply.as_json())


def storable(text: object) -> str | None:
    """Returns a client's short text, with `?` for what is no character."""
    return None if text is None else str(text)[:300].encode(errors="replace").decode()


def _complete(record: Record, entry: LedgerEntry) -> None:
    reply, remarks = entry.reply, entry.reply.remarks
    record.seconds = round(time.monotonic() - entry.started, 4)
    record.error = storable(record.error or (reply.error and (without_quotes(reply.error) or "unknown")))
    record.response_id, record.finish_reason = storable(reply.id), reply.finish_reason
    record.thinking, record.ended_by = remarks.get("thinking"), remarks.get("ended_by")
    record.thinking_set_by = remarks.get("thinking_set_by", "the model" if record.thinking else None)
    record.effort = storable(remarks.get("effort"))
    for name in TOKEN_COUNTS if reply.tokens else ():
        setattr(record, name, reply.tokens.get(name, 0))


def _line(record: Record, path: str) -> str:
    about = [f"POST {path}", record.key and f"key {record.key}", record.model and f"model {record.model!r}"]
    how = "the client hung up" if "abandoned" in record.odd else f"answered {record.status or 'nothing'}"
    notes = [record.odd and f"odd: {', '.join(record.odd)}", record.error and f"error: {record.error!r}"]
    line = f"request {record.id}: {', '.join(filter(None, about))}: {how} after {record.seconds:.2f} s"
    return "; ".join([line, *(one for one in notes if isinstance(one, str) and one)])
