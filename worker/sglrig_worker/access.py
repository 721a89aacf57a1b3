"""Decides who may send a request to a worker's own ports. They have no key."""

import errno
import ipaddress
import os
import pwd
import socket
import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from urllib.parse import urlsplit

Endpoint = tuple[str, int]

ROUTER_USER = "sglrig-router"
PEERS = "SGLRIG_PEERS"  # the addresses of the host's machines, if it has several
# Prometheus and `verify` read these, as any user.
_REPORTS = {"/health", "/metrics", "/v1/loads", "/v1/models", "/server_info", "/model_info"}
# smg passes these on for anyone, a web page included. It then sends no User-Agent.
_RELAYED = {"/get_server_info", "/get_model_info", "/health_generate"}
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST, _ANY = 4, 20, 1, 0xFFFFFFFF


def refusal(
    method: str, path: str, headers: Mapping[str, str], client: Endpoint, server: Endpoint
) -> str | None:
    """Says why the request is refused, if it is. The headers' names are in lower case."""
    if _is_from_a_page(headers) or (path in _RELAYED and "user-agent" not in headers):
        return "A web page may not call a worker."
    is_local = ipaddress.ip_address(client[0]).is_loopback or client[0] == server[0]
    if not is_local:
        return None if client[0] in os.environ.get(PEERS, "").split() else "This worker serves only its host."
    if (method == "GET" and path.rstrip("/") in _REPORTS) or user_of(client, server) in _trusted_users():
        return None
    return "Only the router and root may call this route. Use the router's port."


def _is_from_a_page(headers: Mapping[str, str]) -> bool:
    """A browser names the page, or its own request's kind. With a rebound name, it names that as the host."""
    if "origin" in headers or "sec-fetch-site" in headers:
        return True
    try:
        host = urlsplit(f"//{headers.get('host', 'localhost')}").hostname or ""
        return host != "localhost" and not ipaddress.ip_address(host)
    except ValueError:
        return True


@cache
def _trusted_users() -> set[int]:
    users = {0, os.getuid()}
    with suppress(KeyError):  # under `sglrig run`, the router is this user too
        users.add(pwd.getpwnam(ROUTER_USER).pw_uid)
    return users


def user_of(client: Endpoint, server: Endpoint) -> int | None:
    """Asks the kernel who owns the client's end of a connection on this machine. None if it is closed."""
    source, target = (ipaddress.ip_address(end[0]).packed for end in (client, server))
    family = socket.AF_INET if len(source) == 4 else socket.AF_INET6
    # These are inet_diag_req_v2 and inet_diag_msg, of linux/inet_diag.h.
    question = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ANY)
    question += struct.pack("!HH16s16sIII", int(client[1]), int(server[1]), source, target, 0, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(question), _SOCK_DIAG_BY_FAMILY, _REQUEST) + question)
        answer = kernel.recv(4096)
    if struct.unpack_from("=4xH", answer)[0] != _SOCK_DIAG_BY_FAMILY:
        if (code := -struct.unpack_from("=16xi", answer)[0]) == errno.ENOENT:
            return None
        raise OSError(code, f"the kernel does not say whose connection this is: {os.strerror(code)}")
    user, inode = struct.unpack_from("=80xII", answer)
    return user if inode else None  # a socket that its process has closed is reported as root's
