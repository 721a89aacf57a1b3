"""How a row's tiles are divided between blocks. It depends on shapes alone, so a graph can capture it."""

from functools import cache

import torch

from sglrig_kernels.calls import Attention
from sglrig_kernels.layout import HEAD_DIM
from sglrig_kernels.variants import CUDA, Variant

MAX_SPLITS = 32  # the merge gives each one a lane
_INTERPRETER_SMS = 8


@cache
def multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return _INTERPRETER_SMS
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def block_count(call: Attention, heads_per_block: int, variant: Variant) -> int:
    """Returns the blocks of one split."""
    return -(-call.rows // variant.query_rows) * -(-call.heads // heads_per_block)


def split_count(call: Attention, heads_per_block: int, variant: Variant = CUDA) -> int:
    """Returns as many splits as the card holds at once. So the scratch has a bound at any batch."""
    room = (
        multiprocessors(call.q.device) * variant.blocks_per_sm // block_count(call, heads_per_block, variant)
    )
    return max(1, min(room, call.most_tiles, variant.most_splits or MAX_SPLITS))


def scratch(call: Attention, splits: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each split's weighted sum, and its largest score and total weight. One split needs none."""
    shape = (call.rows if splits > 1 else 0, call.heads, splits)
    return call.q.new_empty(*shape, HEAD_DIM, dtype=torch.float32), call.q.new_empty(
        *shape, 2, dtype=torch.float32
    )
