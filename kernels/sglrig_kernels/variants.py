"""The schedules of the attention kernels, among which the tuner chooses on a card."""

from dataclasses import dataclass

from sglrig_kernels.layout import TILE_ROWS

DEFAULT = "default"


@dataclass(frozen=True)
class Variant:
    backend: str
    name: str = DEFAULT
    stages: int = 1  # tiles on their way into shared memory; with 0, rows are loaded into registers
    blocks_per_sm: int = 1
    query_rows: int = 1  # of one block, which reads the cache rows that they share once
    merges: bool = False  # the last block to finish merges the splits, in place of a second launch
    most_heads: int = 32  # of one query row in one block
    most_splits: int | None = None
    tile_rows: int = TILE_ROWS

    @property
    def label(self) -> str:
        """Its name in tables and results."""
        return self.backend if self.name == DEFAULT else f"{self.backend}/{self.name}"


CUDA = Variant("cuda")
TRITON = Variant("triton", stages=0, blocks_per_sm=2, most_heads=16, tile_rows=16)
VARIANTS = {
    one.label: one
    for one in (
        CUDA,
        Variant("cuda", "deep-pipeline", stages=2),
        # A staging buffer or 32 heads would leave no room for the second block.
        Variant("cuda", "two-blocks", stages=0, blocks_per_sm=2, most_heads=16),
        # One SM reads every split's sums, so it is given few.
        Variant("cuda", "fused-merge", stages=2, merges=True, most_splits=8),
        Variant("cuda", "paired-rows", stages=2, query_rows=2, most_heads=16),
        Variant("cuda", "four-rows", stages=2, query_rows=4, most_heads=8),
        TRITON,
        Variant("triton", "wide-tile", stages=0, most_heads=16),
    )
}


def find(backend: str, name: str) -> Variant:
    own = {one.name: one for one in VARIANTS.values() if one.backend == backend}
    if name not in own:
        raise ValueError(f"variant is {name!r}: the backend {backend} has {', '.join(own)}")
    return own[name]
