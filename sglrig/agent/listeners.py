"""Finds the TCP ports on which something listens beyond loopback."""

from __future__ import annotations

import ipaddress
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

LISTENING = "0A"


def of_processes(pids: Iterable[int | str]) -> list[int]:
    held = set()
    for pid in pids:
        with suppress(OSError):  # processes and their files come and go
            for link in Path("/proc", str(pid), "fd").iterdir():
                with suppress(OSError):
                    held.add(os.readlink(link))
    return sorted({port for port, inode in _beyond_loopback() if f"socket:[{inode}]" in held})


def _beyond_loopback() -> Iterator[tuple[int, str]]:
    """Yields each such socket's port and inode."""
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            host, port = fields[1].split(":")
            words = (int(host[at : at + 8], 16) for at in range(0, len(host), 8))
            address = ipaddress.ip_address(b"".join(struct.pack("=I", word) for word in words))
            if fields[3] == LISTENING and not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
                yield int(port, 16), fields[9]
