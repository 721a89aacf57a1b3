"""Closes a worker's ports to all but this machine and its peers."""

import json
import subprocess
import sys
from dataclasses import dataclass


@dataclass
class Rule:
    ports: str  # one, or a range
    peers: list[str]
    user: str  # whose other ports accept no stranger either


def table(name: str) -> str:
    return f"inet sglrig-{name}"


def close(name: str, rule: Rule) -> bool:
    """Loads a table of its own, which only drops, and only what is sglrig's. Returns whether that worked."""
    peers = f"{{ {', '.join(rule.peers)} }} return;" if rule.peers else ""
    # No outgoing connection has one of these ports: they lie below the ephemeral range.
    chains = _chain("input", f"iif lo return; {peers and f'ip saddr {peers}'} tcp dport {rule.ports} drop;")
    # A worker also listens on ports that it picks at random.
    accepting = f"meta skuid {rule.user} tcp flags & (syn | ack) == syn | ack"
    chains += _chain("output", f"oif lo return; {peers and f'ip daddr {peers}'} {accepting} drop;")
    own = f"table {table(name)}"
    return _nft(f"{own}; delete {own}; {own} {{ {chains} }}")


def _chain(hook: str, rules: str) -> str:
    return f"chain on_{hook} {{ type filter hook {hook} priority -10; {rules} }}; "


def is_closed(name: str) -> bool:
    return _nft(f"list table {table(name)}")


def _nft(command: str) -> bool:
    try:
        return subprocess.run(["nft", command], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def main(action: str, name: str, rule: str = "") -> int:
    if action == "open":
        _nft(f"delete table {table(name)}")
    elif not close(name, Rule(**json.loads(rule))):
        print(f"nftables cannot close the ports of {name}", file=sys.stderr)
        return 1
    return 0
