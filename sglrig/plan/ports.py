"""Gives each worker a block of ports that stays the same when other workers come and go."""

from dataclasses import dataclass
from typing import NamedTuple

from sglrig.base.errors import Refused
from sglrig.plan.files import Sources

BLOCK = 100
EPHEMERAL = 32768  # from here up, Linux may hand a port to any outgoing connection
_DP_ATTENTION = range(233, 250)  # with DP attention SGLang also takes these offsets from its own port


@dataclass(frozen=True)
class Block:
    http: int

    @property
    def nccl(self) -> int:
        return self.http + 1

    @property
    def bootstrap(self) -> int:
        return self.http + 2

    @property
    def transfer(self) -> range:
        """Returns the range from which mooncake picks two free ports for each rank."""
        return range(self.http + BLOCK // 2, self.http + BLOCK)

    def covers(self, port: int) -> bool:
        return port - self.http in range(BLOCK) or port - self.http in _DP_ATTENTION


class RouterBlock(NamedTuple):
    metrics: int
    exporter: int
    prometheus: int
    grafana: int
    smg: int
    usage: int


def router_block(sources: Sources) -> RouterBlock:
    host = sources.host
    free = [port for port in range(host.base_port, host.base_port + BLOCK) if port != host.router.port]
    return RouterBlock(free[0], *free[2:7])


def worker_block(sources: Sources, role: str, number: int) -> Block:
    """Returns a worker's block of ports.

    The first block is the router's. After it, decode has every second one.
    """
    host = sources.host
    blocks = [Block(start) for start in range(host.base_port + BLOCK, EPHEMERAL - _DP_ATTENTION.stop, BLOCK)]
    own = [block for block in blocks[role == "decode" :: 2] if not block.covers(host.router.port)]
    if number >= len(own):
        raise Refused(
            f"{sources.host_path}: base_port {host.base_port} leaves ports for {len(own)} {role} workers",
            f"lower base_port: each worker of a role moves {2 * BLOCK} ports on, and they end at {EPHEMERAL}",
        )
    return own[number]
