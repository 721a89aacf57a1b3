"""Faults that no request shows in one process."""

import inspect
from importlib import import_module
from unittest.mock import MagicMock

import torch


def cpu_prefill() -> None:
    """Raises unless a prefill worker's real code can hand CPU pages to a sender such as mooncake's."""
    prefill = import_module("sglang.srt.disaggregation.prefill")
    if "pin_memory=True" not in inspect.getsource(prefill):
        return  # this release has no such branch
    pages = torch.arange(4)
    scheduler, request = MagicMock(enable_staging=False), MagicMock()
    allocator = scheduler.token_to_kv_pool_allocator
    allocator.page_size = 1
    allocator.translate_kv_indices_for_transfer.return_value = pages
    scheduler.req_to_token_pool.req_to_token.__getitem__.return_value = pages
    request.configure_mock(start_send_idx=0, origin_input_ids=pages, disagg_decode_prefix_len=0)
    sender = request.disagg_kv_sender
    sender.get_max_transfer_tokens.return_value = None
    sender.kv_mgr.enable_all_cp_ranks_for_transfer = False
    prefill.SchedulerDisaggregationPrefillMixin._send_kv_chunk(scheduler, request, end_idx=len(pages))
    sender.send.assert_called_once()
