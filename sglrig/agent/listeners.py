"""Finds the TCP ports on which something listens, and the processes that hold them."""

import ipaddress
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_LISTENING = "0A"


def of_processes(pids: Iterable[int | str]) -> list[int]:
    """Returns the ports on which these processes listen beyond loopback."""
    held = {name for pid in pids for name in open_files(pid)}
    return sorted({port for port, name, is_loopback in sockets() if name in held and not is_loopback})


def open_files(pid: int | str) -> Iterator[str]:
    with suppress(OSError):  # processes and their files come and go
        for link in Path("/proc", str(pid), "fd").iterdir():
            with suppress(OSError):
                yield str(link.readlink())


def sockets() -> Iterator[tuple[int, str, bool]]:
    """Yields each listening socket's port, its name among open files, and whether it is on loopback."""
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == _LISTENING:
                host, port = fields[1].split(":")
                words = (int(host[at : at + 8], 16) for at in range(0, len(host), 8))
                address = ipaddress.ip_address(b"".join(struct.pack("=I", word) for word in words))
                is_loopback = (getattr(address, "ipv4_mapped", None) or address).is_loopback
                yield int(port, 16), f"socket:[{fields[9]}]", is_loopback
