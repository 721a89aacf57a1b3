"""A graph is captured once, and replayed with other lengths."""

import pytest
import torch

from sglrig_kernels import accuracy, indexer_logits, samples, sparse_mla_decode
from sglrig_kernels.splits import multiprocessors
from sglrig_kernels.timing import CaptureFailed, captured

pytestmark = pytest.mark.usefixtures("card")


def make(rows, width):
    window, extra = samples.kv_cache(8, 256, "cuda"), samples.kv_cache(2048, 2, "cuda")
    return samples.attention(16, (window, [min(width, 128)] * rows, 128), (extra, [width] * rows, 2048))


@pytest.mark.parametrize("splits", [None, 1], ids=["split", "whole"])
def test_attention_follows_the_lengths_in_device_memory(attend_on_card, card, splits):
    rows, width = (3, 70) if card else (2 * multiprocessors(torch.device("cuda")) if splits else 3, 2048)
    keywords = make(rows, width)
    graph, result = captured(lambda: attend_on_card(keywords, splits))
    for most in (width + 1, 1, 40):
        keywords["extra_topk_length"].random_(most)
        # Over fewer entries, rounding the softmax to bf16 puts one value in millions past the tolerance.
        keywords["topk_length"].random_(32, min(width, 129))
        graph.replay()
        assert accuracy.attention_fault(result, sparse_mla_decode(**keywords, backend="reference")) is None


def test_graphs_replay_in_any_order(attend_on_card):
    """So nothing that one of them needs may be set up by another."""
    inputs = [make(1, 40), make(2, 33)]
    graphs = [captured(lambda one=one: attend_on_card(one)) for one in inputs]
    for at in (1, 0, 1):
        (graph, result), keywords = graphs[at], inputs[at]
        keywords["q"].normal_()
        graph.replay()
        assert accuracy.attention_fault(result, sparse_mla_decode(**keywords, backend="reference")) is None


def test_the_indexer_follows_them_too(card):
    words = samples.indexing(samples.indexer_cache(512, "cuda"), [1] * 8, 2**18)
    graph, logits = captured(lambda: indexer_logits(*words))
    for most in (600 if card else 20_000, 1, 200):
        words[3].random_(most)
        graph.replay()
        assert accuracy.logits_fault(logits, indexer_logits(*words, backend="reference")) is None


@pytest.mark.no_gpu
def test_the_fake_card_runs_nothing_until_the_replay_and_refuses_a_read_by_the_host(fake_card):
    keywords = make(1, 3)
    graph, (out, _) = captured(lambda: sparse_mla_decode(**keywords))
    assert out.isnan().all()
    graph.replay()
    assert out.isfinite().all()
    with pytest.raises(CaptureFailed, match="not permitted when stream is capturing"):
        captured(lambda: sparse_mla_decode(**keywords, backend="reference"))
