import pytest
import torch

from sglrig_kernels import accuracy, indexer_logits, samples, triton_indexer


def make(device, lengths, width=1024):
    """Each row has its own pages. All past its length is NaN, and the rest of its table points nowhere."""
    listed = width // 64
    words = samples.indexing(samples.indexer_cache(len(lengths) * listed, device), lengths, width)
    table = words[4] = torch.randperm(len(lengths) * listed, device=device).int().view(-1, listed)
    pages = words[1].flatten(1)
    for row, length in enumerate(lengths):
        for at, page in enumerate(table[row].tolist()):
            live = min(max(length - at * 64, 0), 64)
            pages[page, live * 128 : 8192], pages[page, 8192 + live * 4 :] = (
                samples.NAN_BYTE,
                samples.NAN_BYTE,
            )
        table[row, -(-length // 64) :] = 2**31 - 1
    return words


def fault(words):
    wanted = indexer_logits(*words, backend="reference")
    assert wanted.isfinite().sum() == words[3].sum()
    return accuracy.logits_fault(indexer_logits(*words), wanted)


@pytest.mark.sanitized
@pytest.mark.parametrize("fp8", [False, True])
def test_lengths_that_end_anywhere(device, monkeypatch, fp8):
    if fp8 and device == "cuda" and not triton_indexer.has_fp8(torch.device(device)):
        pytest.skip("this card has no FP8")
    monkeypatch.setattr(triton_indexer, "has_fp8", lambda _: fp8)
    assert fault(make(device, [0, 1, 64, 65, 513, 700, 1024])) is None


def test_lengths_may_be_a_column(device):
    words = make(device, [70, 3])
    words[3] = words[3][:, None]
    assert fault(words) is None


def test_a_page_outside_the_cache_is_never_chosen(device):
    words = make(device, [200])
    words[4][0, :2] = torch.tensor([len(words[1]), -1])
    logits = indexer_logits(*words)[0]
    assert logits[:128].isneginf().all()
    assert logits[128:200].isfinite().all()


def test_the_tail_is_written_only_on_request(device, monkeypatch):
    """So the cost does not depend on the maximum context."""
    monkeypatch.setattr(
        torch.Tensor, "new_empty", lambda tensor, *shape, **more: tensor.new_full(shape, 7, **more)
    )
    words = make(device, [70])
    assert (indexer_logits(*words)[0, 70:] == 7).all()
    assert indexer_logits(*words[:7], True)[0, 70:].isneginf().all()


def test_a_cache_and_logits_past_2_gib(device):
    words = make(device, [70, 70, 70], width=128)
    wanted = indexer_logits(*words, backend="reference")
    pages = 2**31 // 8448 + 8
    large = torch.empty(pages, 64, 1, 132, dtype=torch.uint8, device=device)
    large[-6:] = words[1]
    words[1], words[4], words[6] = large, words[4] + (pages - 6), 2**28
    assert accuracy.logits_fault(indexer_logits(*words)[:, :128], wanted) is None


def test_a_wrong_input_is_named():
    words = make("cpu", [1])
    words[1] = words[1][..., :68]
    with pytest.raises(ValueError, match=r"the cache has the shape .* 132"):
        indexer_logits(*words, backend="reference")
