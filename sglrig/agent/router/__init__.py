"""The router's service: smg, and the proxy in front of it.

This folder is a bundle of its own and imports nothing else of the agent, so only a change to its code
restarts the router.
"""

from dataclasses import dataclass


@dataclass
class Settings:
    addresses: list[str]
    port: int
    upstream: str
    key_file: str  # empty if clients need no key
