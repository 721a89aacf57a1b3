import pytest
import torch

import flashmla_cases
from inputs import CASES, fault, make
from sglrig_kernels import accuracy, reference, samples, sparse_mla_decode
from sglrig_kernels.calls import attention_call
from sglrig_kernels.splits import multiprocessors, scratch, split_count


@pytest.mark.parametrize("name", CASES)
def test_each_input_agrees_with_the_reference(attend, device, name):
    assert fault(attend, make(device, **CASES[name])) is None


@pytest.mark.parametrize("case", flashmla_cases.CASES, ids=str)
def test_flashmlas_own_cases(attend, device, case):
    assert fault(attend, flashmla_cases.make(case.for_the_cpu() if device == "cpu" else case, device)) is None


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("name", "splits"),
    [
        ("indices past the cache", 1),
        ("indices past the cache", 32),
        ("24 heads", 1),
        ("24 heads", 3),
        ("draft tokens", 3),
    ],
)
def test_any_number_of_splits_gives_the_same(attend, device, name, splits):
    assert fault(attend, make(device, **CASES[name]), splits) is None


@pytest.mark.parametrize("splits", [1, 4])
@pytest.mark.parametrize("name", ["empty rows", "extreme sinks", "peaked", "low scores"])
def test_the_edges_hold_with_and_without_a_merge(attend, device, name, splits):
    assert fault(attend, make(device, **CASES[name]), splits) is None


def test_nan_in_padded_heads_stays_there(attend, device):
    keywords = make(device, heads=64, window=(40,), extra=(5,))
    wanted = sparse_mla_decode(**keywords, backend="reference")
    keywords["q"][:, :, 11:], keywords["attn_sink"][11:] = torch.nan, torch.nan
    out, lse = attend(keywords)
    assert (
        accuracy.attention_fault((out[:, :, :11], lse[:, :11]), (wanted[0][:, :, :11], wanted[1][:, :11]))
        is None
    )


@pytest.mark.parametrize("part", [0, 1], ids=["values", "scales"])
def test_nan_that_one_row_reads_stays_out_of_its_neighbour(attend, device, part):
    """A graph's padding reads slot 0, which may hold NaN."""
    keywords = make(device, window=(40, 1))
    wanted = sparse_mla_decode(**keywords, backend="reference")
    keywords["indices"][1] = 0
    samples.kv_parts(keywords["k_cache"])[part][0, 0] = samples.NAN_BYTE
    out, lse = attend(keywords)
    assert not out[1].isfinite().all()
    assert accuracy.attention_fault((out[:1], lse[:1]), (wanted[0][:1], wanted[1][:1])) is None


@pytest.mark.parametrize("exponent", [27, 120, 127, 140, 227])
def test_every_fp8_code_is_exact(attend, device, exponent):
    """With one live row and no sink, the output is that row."""
    keywords = make(device, window=(1,), extra=None) | {"attn_sink": None}
    keywords["q"].zero_()
    slot = keywords["indices"][0, 0, :1].long()
    rows, scales = (part[slot[0] // 256, slot[0] % 256] for part in samples.kv_parts(keywords["k_cache"]))
    codes = torch.arange(448, device=device) % 256
    rows[:448], scales[:7] = codes.masked_fill(codes % 128 == 127, 0), exponent
    assert torch.equal(
        attend(keywords)[0][0, 0, 0].float(), reference.dequantised(keywords["k_cache"], slot)[0]
    )


def test_a_cache_past_2_gib(attend, device):
    keywords = make(device, window=(9,), extra=None)
    small, pages = keywords["k_cache"], 2**31 // 149_760 + 8
    # On the CPU, memory that is never written takes no room.
    large = torch.empty(pages * small.stride(0), dtype=torch.uint8, device=device)
    large = large.as_strided((pages, *small.shape[1:]), small.stride())
    large[-len(small) :] = small
    moved = keywords | {"k_cache": large, "indices": keywords["indices"] + (pages - len(small)) * 256}
    assert accuracy.attention_fault(attend(moved), sparse_mla_decode(**keywords, backend="reference")) is None


def test_fixed_splits_make_a_row_independent_of_its_batch(attend, variant, device):
    if variant.query_rows > 1:
        pytest.skip("the order of a row's sum depends on its neighbour")
    keywords = make(device)
    by_row = ("q", "indices", "topk_length", "extra_indices_in_kvcache", "extra_topk_length")
    alone = keywords | {name: keywords[name][:1] for name in by_row}
    assert torch.equal(attend(keywords, 3)[0][:1], attend(alone, 3)[0])


@pytest.mark.parametrize("rows", [1, 5, 64, 4096])
def test_the_scratch_has_a_bound_at_any_batch(device, rows):
    cache = samples.kv_cache(1, 64, device)
    call = attention_call(**samples.attention(16, (cache, [1] * rows, 1024)))
    sums, _ = scratch(call, split_count(call, 16))
    assert sums.numel() <= multiprocessors(call.q.device) * 16 * 512


@pytest.mark.parametrize(
    ("name", "spoil", "complaint"),
    [
        ("q", lambda q: q.half(), "q has the dtype torch.float16"),
        ("q", lambda q: q[..., :256], r"q has the shape .* use \[rows, 1, heads, 512\]"),
        ("q", lambda q: q.repeat(1, 1, 1, 2)[..., ::2], "q has the stride 2"),
        ("k_cache", lambda cache: cache[..., :528], "k_cache has the shape"),
        ("k_cache", lambda cache: cache[:, ::2], "k_cache has the strides"),
        ("indices", lambda indices: indices.long(), "indices has the dtype"),
        ("indices", lambda indices: indices.to("meta"), "indices is on the device meta"),
        ("topk_length", lambda lengths: lengths[:1], "topk_length has the shape"),
        ("attn_sink", lambda sink: sink[:4], "attn_sink has the shape"),
        ("extra_k_cache", lambda _: None, "go together"),
        ("head_dim_v", lambda _: 448, "head_dim_v is 448"),
    ],
)
def test_a_wrong_input_is_named(name, spoil, complaint):
    keywords = make("cpu")
    with pytest.raises(ValueError, match=complaint):
        sparse_mla_decode(**keywords | {name: spoil(keywords[name])}, backend="reference")


@pytest.mark.parametrize(
    ("backend", "complaint"), [("cuda", "needs tensors on a CUDA device"), ("fast", "use cuda")]
)
def test_a_backend_that_cannot_run_says_so(backend, complaint):
    with pytest.raises(ValueError, match=complaint):
        sparse_mla_decode(**make("cpu"), backend=backend)


def test_an_unknown_variant_is_named(device):
    with pytest.raises(ValueError, match="the backend triton has default, wide-tile"):
        sparse_mla_decode(**make(device), backend="triton", variant="two-blocks")


def test_lists_too_wide_to_group_still_run(card):
    keywords = make("cuda", widths=(128, 16384))
    got = sparse_mla_decode(**keywords, variant="four-rows")
    assert accuracy.attention_fault(got, sparse_mla_decode(**keywords, backend="reference")) is None
