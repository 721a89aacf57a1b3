"""Closes a worker's ports to all but this machine and its peers. SGLang binds some on every interface."""

import subprocess
import sys


def table(name: str) -> str:
    return f"inet sglrig-{name}"


def close(name: str, ports: str, *peers: str) -> bool:
    """A table of its own only ever drops, and only on these ports, so the host's other rules stand."""
    allowed = f"ip saddr {{ {', '.join(peers)} }} return; " if peers else ""
    # No outgoing connection has one of these ports: they lie below the ephemeral range.
    chain = f"type filter hook input priority -10; iif lo return; {allowed}tcp dport {ports} drop;"
    own = f"table {table(name)}"
    return _nft(f"{own}; delete {own}; {own} {{ chain door {{ {chain} }}; }}")


def is_closed(name: str) -> bool:
    return _nft(f"list table {table(name)}")


def _nft(command: str) -> bool:
    try:
        return subprocess.run(["nft", command], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def main(action: str, name: str, *rule: str) -> int:
    if action == "open":
        _nft(f"delete table {table(name)}")
    elif not close(name, *rule):
        print(f"nftables cannot close the ports of {name}", file=sys.stderr)
    return 0
