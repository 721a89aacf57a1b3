"""How a row's tiles are divided between blocks. It depends on shapes alone, so a graph can capture it."""

from functools import cache

import torch

from sglrig_kernels.calls import Attention
from sglrig_kernels.layout import HEAD_DIM

MAX_SPLITS = 32  # the merge gives each one a lane
_INTERPRETER_SMS = 8


@cache
def multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return _INTERPRETER_SMS
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def split_count(call: Attention, heads_per_block: int) -> int:
    """As many as fit in one wave, at one block for each SM. So the scratch has a bound at any batch."""
    blocks = call.rows * -(-call.heads // heads_per_block)
    return max(1, min(multiprocessors(call.q.device) // blocks, call.most_tiles, MAX_SPLITS))


def scratch(call: Attention, splits: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each split's weighted sum, and its largest score and total weight. One split needs none."""
    shape = (call.rows if splits > 1 else 0, call.heads, splits)
    return call.q.new_empty(*shape, HEAD_DIM, dtype=torch.float32), call.q.new_empty(
        *shape, 2, dtype=torch.float32
    )
