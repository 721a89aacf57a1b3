"""Faults that no request shows in one process."""

import inspect
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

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


def nvfp4_draft() -> None:
    """Raises unless the draft layer of V4's NVFP4 checkpoint gets the CUTLASS kernel on sm_120."""
    home = "sglang.srt.layers.quantization"
    modelopt, kernel = import_module(f"{home}.modelopt_quant"), f"{home}.mxfp4_flashinfer_cutlass_moe"
    cutlass = find_spec(kernel) and import_module(kernel)
    if not (cutlass and "sm120" in inspect.getsource(cutlass) and hasattr(modelopt, "HybridFp8NvFp4Config")):
        return  # this release has no such kernel, or cannot read the checkpoint
    config = modelopt.HybridFp8NvFp4Config(SimpleNamespace(is_fp4_experts=True), MagicMock())
    layer = MagicMock(intermediate_size_per_partition=512, use_flashinfer_trtllm_moe=False)
    layer.__class__ = import_module("sglang.srt.layers.moe.fused_moe_triton").FusedMoE
    with (
        patch.multiple(torch.cuda, get_device_capability=lambda *_: (12, 0), current_device=int),
        patch.multiple(modelopt, create=True, is_cuda=lambda: True, get_device_capability=lambda _: (12, 0)),
        patch(f"{home}.fp8.Fp8MoEMethod"),
        patch.object(cutlass, "Mxfp4FlashinferCutlassMoEMethod") as wanted,
    ):
        method = config.get_quant_method(layer, "mtp.0.ffn.experts")
    assert method is wanted.return_value, f"it gets {type(method).__name__}"


def stop_strings() -> None:
    """Raises unless the scheduler and the detokenizer find a stop string in the answer alone."""
    home = import_module("sglang.srt.managers.schedule_batch").Req.__module__  # it moves between releases
    requests = import_module(home).Req
    for answer, wanted in (("", ""), ("\n\n", ""), ("\n\nb HALT", "b HALT")):
        thought, request = "a HALT$", requests.__new__(requests)
        request.output_ids, request.reasoning_tokens = list(map(ord, thought + answer)), len(thought)
        request.require_reasoning = True
        request.tokenizer = SimpleNamespace(decode=lambda tokens: "".join(map(chr, tokens)))
        request.sampling_params = SimpleNamespace(
            stop_strs=["HALT"],
            stop_regex_strs=[],
            stop_str_max_len=20,
            stop_regex_max_len=0,
            custom_params={"sglrig_stops_spare_the_thought": True},
        )
        assert request.tail_str() == wanted, f"it searches {request.tail_str()!r}"
    trim = import_module("sglang.srt.managers.detokenizer_manager").DetokenizerManager.trim_matched_stop
    assert trim(None, "a HALT</think>b HALT", {"matched": "HALT"}, False) == "a HALT</think>b "


def thinking_budget() -> None:
    """Raises unless a server without --enable-strict-thinking lets only `</think>` follow a spent budget."""
    managers = import_module("sglang.srt.constrained.grammar_manager")
    reasoner = import_module("sglang.srt.constrained.reasoner_grammar_backend")
    xgrammar = import_module("sglang.srt.constrained.xgrammar_backend")
    parser = import_module("sglang.srt.parser.reasoning_parser").ReasoningParser("qwen3")
    tokenizer = MagicMock(**{"encode.return_value": [5]})
    inner = xgrammar.XGrammarGrammarBackend.__new__(xgrammar.XGrammarGrammarBackend)
    manager = managers.GrammarManager.__new__(managers.GrammarManager)
    manager.grammar_backend = reasoner.ReasonerGrammarBackend(inner, parser, tokenizer)
    manager.scheduler, manager._enable_strict_thinking = MagicMock(), False
    sampling = dict.fromkeys(("json_schema", "regex", "ebnf", "structural_tag"))
    request = MagicMock(grammar=None, require_reasoning=True)
    request.sampling_params = SimpleNamespace(**sampling, custom_params={"thinking_budget": 2})
    manager.process_req_with_grammar(request)
    allowed = []
    for _ in range(3):
        mask = torch.full((1, 1), -1, dtype=torch.int32)
        request.grammar.fill_vocab_mask(mask, 0)
        logits = torch.zeros(1, 32)
        request.grammar.apply_vocab_mask(logits=logits, vocab_mask=mask)
        allowed.append(int(logits.isfinite().sum()))
        request.grammar.accept_token(1)
    assert (allowed, logits[0, 5]) == ([32, 32, 1], 0), allowed
