"""The benchmark's calls of others' kernels, on the fake card. Each is checked, and then timed."""

from importlib.util import find_spec

import pytest
import torch

import fake_peers
from sglrig_kernels import peers, stock
from sglrig_kernels.trials import AttentionTrials, IndexerTrials
from sglrig_kernels.workloads import C4, C128_8K, SWA, WINDOW_PAGE, Workloads

pytestmark = [
    pytest.mark.no_gpu,
    pytest.mark.skipif(not find_spec("flash_mla"), reason="it needs SGLang, FlashInfer and FlashMLA"),
]


@pytest.fixture(scope="module", autouse=True)
def _imported():
    """Before the card is there, or they would load libraries for it."""
    stock.function("attention"), stock.function("torch indexer"), fake_peers.import_flash_mla()
    pytest.importorskip("flashinfer.mla._sparse_mla_sm120")


@pytest.fixture(scope="module")
def host_side(tmp_path_factory):
    return fake_peers.flashinfer_without_kernels(tmp_path_factory.mktemp("flashinfer"))


@pytest.fixture
def workloads(fake_card):
    return Workloads(torch.device("cuda"))


def test_flashinfer_takes_each_layer_and_head_count(fake_card, workloads, host_side):
    shapes = [(SWA, 1, 8), (C4, 2, 16), (C128_8K, 1, 32), (C4, 1, 64), (C4, 65, 16), (C128_8K, 65, 8)]
    with fake_peers.flashinfer_on(fake_card, host_side) as module:
        # SGLang clears a mask, marks the window's pages and converts them, and then FlashInfer launches.
        assert [AttentionTrials(*shape).peer("FlashInfer", workloads) for shape in shapes] == [4.0] * 6
        assert AttentionTrials(C4, 1, 16).stock(workloads) == 4.0
    assert len({plan["implementation"] for plan in module.plans}) > 1


def test_flashmla_takes_each_layer_with_its_heads_padded(fake_card, workloads):
    with fake_peers.flash_mla_on(fake_card):
        shapes = [(SWA, 1, 8), (C4, 2, 64), (C128_8K, 3, 16)]
        assert [AttentionTrials(*shape).peer("FlashMLA", workloads) for shape in shapes] == [1.0] * 3


def test_sglangs_triton_attention_and_torch_indexer_can_be_captured(workloads):
    assert AttentionTrials(C4, 1, 2).peer("SGLang Triton", workloads) > 2
    assert IndexerTrials(2, 512, 1024).peer("SGLang torch", workloads) > 2


def test_a_peer_that_was_asked_another_question_is_not_timed(fake_card, workloads, monkeypatch):
    def without_the_second_cache(keywords):
        return peers.flash_mla(keywords | dict.fromkeys(name for name in keywords if "extra" in name))

    monkeypatch.setitem(peers.ATTENTION, "FlashMLA", without_the_second_cache)
    with fake_peers.flash_mla_on(fake_card):
        assert "differs from the reference" in AttentionTrials(C4, 1, 8).peer("FlashMLA", workloads)


def test_a_window_touches_two_pages_at_most_as_sglangs_does():
    """SGLang copies each touched page for FlashInfer, so scattered slots would slow it unfairly."""
    indices = Workloads(torch.device("cpu")).attention(SWA, 20, 8)["indices"]
    assert max(len(row.unique()) for row in indices // WINDOW_PAGE) <= 2
    assert {len(row.unique()) for row in indices} == {128}
