"""The bytes of SGLang's caches."""

HEAD_DIM = 512
FP8_DIMS = 448  # then 64 rope dims in bf16
DIMS_PER_SCALE = 64

# A KV page holds all its rows, and then all their scales. So the last dimension is no stride.
ROW_BYTES = 576
SCALE_BYTES = 8  # seven exponents, and padding
SLOT_BYTES = ROW_BYTES + SCALE_BYTES

# Likewise an indexer page: its FP8 rows, and then one fp32 scale for each.
INDEX_HEADS = 64
INDEX_DIM = 128
INDEX_PAGE_ROWS = 64
INDEX_SLOT_BYTES = INDEX_DIM + 4
INDEX_SCALES_AT = INDEX_PAGE_ROWS * INDEX_DIM

TILE_ROWS = 32  # the CUDA kernel walks the two index lists as one sequence of such tiles
