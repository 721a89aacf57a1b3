"""The kernels that were asked for."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, order=True)
class Kernel:
    compiler: str  # cuda, triton or tilelang; or prebuilt, for one that comes in a wheel
    name: str
    instance: str = ""
    shared_bytes: int = 0
    fault: str | None = None


class Record:
    def __init__(self, shared_bytes: int) -> None:
        """`shared_bytes` is the most that the card gives one block."""
        self.kernels: set[Kernel] = set()
        self._limit = shared_bytes

    def add(self, kernel: Kernel) -> None:
        if kernel.shared_bytes > self._limit:
            kernel = replace(kernel, fault=f"the card gives a block {self._limit:,} bytes of shared memory")
        self.kernels.add(kernel)
