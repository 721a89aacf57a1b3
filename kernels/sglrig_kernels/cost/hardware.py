"""The published rates of a card for each target, and of the pipes of one SM."""

import re
from dataclasses import dataclass

ISSUE = "issue"  # the four schedulers, which each start one warp's instruction in a cycle


@dataclass(frozen=True)
class Card:
    name: str
    multiprocessors: int
    gigahertz: float
    gigabytes_per_second: float
    bf16_flop_per_cycle: int  # of one SM, dense, with fp32 sums
    l2_megabytes: int
    fp32_lanes: int = 128


CARDS = {
    80: Card("A100 80GB SXM", 108, 1.41, 2039, 2048, 40, fp32_lanes=64),
    86: Card("RTX A6000", 84, 1.80, 768, 1024, 6),
    89: Card("RTX 6000 Ada", 142, 2.505, 960, 1024, 96),
    90: Card("H100 SXM", 132, 1.98, 3350, 4096, 50),
    120: Card("RTX PRO 6000", 188, 2.62, 1792, 1024, 128),
}

_PIPES = {
    "tensor": "HMMA QMMA",
    "fma": "FFMA FMUL FADD IMAD HFMA2 HMUL2 HADD2",
    "alu": "LOP3 PLOP3 SHF PRMT SEL FSEL MOV IADD IADD3 VIADD LEA IABS ISETP FSETP FSET HSETP2 FMNMX "
    "FMNMX3 IMNMX VIMNMX VIMNMX3 VIADDMNMX F2FP I2FP P2R R2P CS2R VOTE SGXT BMSK FCHK",
    "xu": "MUFU I2F F2I F2F FRND POPC FLO BREV",
    "lsu": "LDS STS LDSM STSM LDG STG LDGSTS LDL STL SHFL ATOMS",
    # The uniform datapath, branches and barriers: none is a limit before the schedulers are.
    "other": "BRA BSSY BSYNC WARPSYNC EXIT BAR NOP DEPBAR LDGDEPBAR LDC LDCU S2R S2UR R2UR VOTEU SYNCS "
    "MEMBAR ELECT YIELD CALL ENDCOLLECTIVE",
}
_PIPE_OF = {name: pipe for pipe, names in _PIPES.items() for name in names.split()}


def pipe_of(opcode: str) -> str | None:
    name = opcode.partition(".")[0]
    return "other" if name.startswith("U") else _PIPE_OF.get(name)


def cycles_of(opcode: str, card: Card) -> float:
    """Returns the cycles for which one warp's instruction occupies all that an SM has of its pipe."""
    pipe, (name, *suffixes) = pipe_of(opcode), opcode.split(".")
    if pipe == "tensor":  # FP8 has twice the depth and twice the rate
        depth = int(re.findall(r"\.168(\d+)", opcode)[0]) // (2 if name == "QMMA" else 1)
        return 2 * 16 * 8 * depth / card.bf16_flop_per_cycle
    if pipe == "fma":  # integer and 16-bit products are given half of the lanes
        return 32 / (card.fp32_lanes if name.startswith("F") else 64)
    if pipe == "lsu":  # 128 bytes in a cycle, if no banks conflict
        if name in ("LDSM", "STSM"):
            return int(suffixes[-1]) if suffixes[-1] in ("2", "4") else 1
        return 4 if "128" in suffixes else 2 if "64" in suffixes else 1
    return {"alu": 32 / 64 * (2 if "64" in suffixes else 1), "xu": 32 / 16}.get(pipe or "", 0)
