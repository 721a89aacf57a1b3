"""The router's service: smg, and the proxy in front of it.

With stored.py, this folder is an archive of its own. It imports nothing else of the agent, so only a change
to its code restarts the router.
"""

import re
from dataclasses import dataclass, field

REQUEST_ID = "x-request-id"
VALID_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
PROBE = "sglrig-probe"  # the id of the agent's own requests, which no service logs
SMG_KEY = "smg-key"  # in the service's runtime directory, the key that smg has for this run
SMG_IS_FROZEN = "smg is frozen"  # the canary looks for these words in the journal
USAGE_FILE, RECORDS_FILE = "usage.json", "requests.db"  # in its state directory
OWN_CLIENT = "sglrig"  # the User-Agent of `verify` and the smoke test, which ask for odd answers on purpose


@dataclass
class Retention:
    """How long the records of requests, and their texts, are kept, and in how many bytes together."""

    seconds: float
    text_seconds: float
    size: int


@dataclass
class ProxySettings:
    addresses: list[str]
    port: int
    upstream: str
    key_file: str  # empty if clients need no key
    model: str = ""
    named_keys: str = ""  # the file that `sglrig keys` writes
    usage_port: int = 0  # on loopback
    tls: list[str] = field(default_factory=list)  # the certificate's file, then the key's
    envelope: bool = False  # whether the workers can open one
    drain_seconds: float = 300
    origins: list[str] = field(default_factory=list)  # the pages that may call
    media_hosts: list[str] = field(default_factory=list)
    share_cache: bool = False
    stores: list[str] = field(default_factory=list)  # the URLs of the workers that can keep responses
    replicas: dict[str, int] = field(
        default_factory=dict
    )  # of each model with several workers of the role both
    models: list[str] = field(default_factory=list)  # all their names, on a host with several
    workers: list[str] = field(default_factory=list)  # their URLs
    registers: list[str] = field(default_factory=list)  # those that smg's flags cannot name
    hold_seconds: float = 0  # for which a request waits while its model has no worker
    canary_file: str = ""  # the canary's last report, which tells of outages
    retention: Retention | None = None  # None in a stored release that keeps no records
