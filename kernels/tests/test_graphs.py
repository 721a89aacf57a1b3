"""A graph is captured once, and replayed with other lengths."""

import pytest
import torch

from sglrig_kernels import accuracy, indexer_logits, samples, sparse_mla_decode
from sglrig_kernels.timing import captured

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a card")


@pytest.mark.parametrize("rows", [2, 300])
def test_attention_follows_the_lengths_in_device_memory(attend, rows):
    window, extra = samples.kv_cache(8, 256, "cuda"), samples.kv_cache(2048, 2, "cuda")
    keywords = samples.attention(16, (window, [128] * rows, 128), (extra, [2048] * rows, 2048))
    graph, result = captured(lambda: attend(keywords))
    for most in (2049, 1, 70):
        keywords["extra_topk_length"].random_(most)
        keywords["topk_length"].random_(129)
        graph.replay()
        assert accuracy.attention_fault(result, sparse_mla_decode(**keywords, backend="reference")) is None


def test_the_indexer_follows_them_too():
    words = samples.indexing(samples.indexer_cache(512, "cuda"), [1] * 8, 2**18)
    graph, logits = captured(lambda: indexer_logits(*words))
    for most in (20_000, 1, 700):
        words[3].random_(most)
        graph.replay()
        assert accuracy.logits_fault(logits, indexer_logits(*words, backend="reference")) is None
