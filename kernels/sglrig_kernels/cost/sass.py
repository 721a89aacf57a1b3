"""Reads a compiled kernel's machine code, and finds its loops."""

import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import triton

_TOOLS = Path(triton.__file__).parent / "backends/nvidia/bin"
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);")
_USAGE = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)")
_LANES = 32


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str  # with its suffixes, as in LDS.128
    operands: str

    @property
    def jumps_back_to(self) -> int | None:
        target = re.search(r"0x([0-9a-f]+)\s*$", self.operands) if self.opcode.startswith("BRA") else None
        return int(target[1], 16) if target and int(target[1], 16) <= self.address else None


@dataclass(frozen=True)
class Function:
    code: list[Instruction]
    registers: int
    spilled_bytes: int
    static_shared_bytes: int

    def loop(self, holding: str) -> Counter[str]:
        """Counts the opcodes of one turn of the longest loop that holds this one.

        Both arms of a branch count, so the result is an upper bound.
        """
        # After the last exit stands code for diverged warps, which jumps back without being a loop.
        last_exit = max(one.address for one in self.code if one.opcode == "EXIT")
        ends = [one for one in self.code if one.jumps_back_to is not None and one.address <= last_exit + 16]
        bodies = [
            body for body in map(self._body, ends) if any(one.opcode.startswith(holding) for one in body)
        ]
        if not bodies:
            raise ValueError(f"no loop holds {holding}")
        body = max(bodies, key=len)
        counts = Counter(one.opcode for one in body)
        for inner in (one for one in body[:-1] if one.jumps_back_to not in (None, body[0].address)):
            if "ANY" not in inner.opcode:  # which marks a loop over the lanes of a warp
                raise ValueError(f"the inner loop at {inner.address:#x} has an unknown number of turns")
            counts.update(one.opcode for one in self._body(inner) * (_LANES - 1))
        return counts

    def _body(self, end: Instruction) -> list[Instruction]:
        return [one for one in self.code if (end.jumps_back_to or 0) <= one.address <= end.address]


def function_in(binary: Path, name: str) -> Function:
    """Returns the function of a cubin or a library whose mangled name holds `name`."""
    usage = next(found for found in _USAGE.findall(_dump(binary, "-res-usage")) if name in found[0])
    registers, stack, shared, local = map(int, usage[1:])
    text = next(part for part in _dump(binary, "-sass").split("Function : ") if part.startswith(usage[0]))
    return Function(instructions(text), registers, stack + local, shared)


def static_shared_bytes(binary: Path) -> dict[str, int]:
    """Returns each function's, by its mangled name."""
    return {found[0]: int(found[3]) for found in _USAGE.findall(_dump(binary, "-res-usage"))}


def instructions(listing: str) -> list[Instruction]:
    return [Instruction(int(address, 16), *rest) for address, *rest in _INSTRUCTION.findall(listing)]


@cache
def _dump(binary: Path, flag: str) -> str:
    env = os.environ | {"PATH": f"{_TOOLS}{os.pathsep}{os.environ['PATH']}"}  # for nvdisasm
    return subprocess.run(
        [_TOOLS / "cuobjdump", flag, binary], env=env, capture_output=True, text=True, check=True
    ).stdout
