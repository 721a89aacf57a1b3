"""What the emulator counts, and the planted bugs that show the suite can fail."""

import importlib.util
import shutil
from pathlib import Path

import pytest
import torch

from emulation import Emulator, plant
from fake_card import emulator_of
from inputs import CASES, fault, make
from sglrig_kernels import samples, triton_attention
from sglrig_kernels.calls import attention_call
from sglrig_kernels.cost import prefill
from sglrig_kernels.variants import CUDA, VARIANTS
from sglrig_kernels.workloads import C4, C128_128K, CHOSEN_BY_ALL, SWA, Workloads

pytestmark = pytest.mark.no_gpu

TELLING = (
    "holes",
    "junk past the length",
    "indices past the cache",
    "peaked",
    "extreme sinks",
    "low scores",
    "draft tokens",
    "a prefill's rows",
)
EMULATED = [label for label in VARIANTS if label.startswith("cuda")]
UNGROUPED = [label for label in EMULATED if VARIANTS[label].query_rows == 1]
FOUR = VARIANTS["cuda/four-rows"]
DEEP, FUSED, PAIRED = (VARIANTS[f"cuda/{name}"] for name in ("deep-pipeline", "fused-merge", "paired-rows"))


@pytest.mark.parametrize("heads", [8, 16, 32])
@pytest.mark.parametrize("variant", UNGROUPED, indirect=True)
def test_a_live_row_is_read_once_and_no_bank_conflicts(variant, heads):
    """Each of a row's eight threads reads its 8 bytes of scales, and its 4-byte index."""

    def bytes_read(length):
        emulator.attend(make("cpu", heads, window=(40,), extra=(length,)), splits=2, checks_banks=True)
        assert emulator.counts.bank_conflicts == 0
        return emulator.counts.copied_bytes + emulator.counts.loaded_bytes

    emulator, groups = emulator_of(variant), -(-heads // variant.most_heads)
    assert bytes_read(80) - bytes_read(70) == 10 * groups * (576 + 8 * (8 + 4))


@pytest.mark.parametrize("grouped", [PAIRED, FOUR], ids=lambda variant: variant.name)
@pytest.mark.parametrize("layer", [SWA, C4, C128_128K], ids=lambda layer: layer.kind)
def test_neighbours_copy_their_common_rows_once_as_the_cost_model_assumes(layer, grouped):
    rows = grouped.query_rows
    keywords = Workloads(torch.device("cpu"), draft_tokens=rows).attention(layer, rows, 8)
    if layer == C4:  # in so small a cache, the rows' own choices would meet by chance
        keywords["extra_k_cache"] = samples.kv_cache(64, 64, "cpu")
        places = torch.arange(rows * 512, dtype=torch.int32).view(rows, 1, 512)
        places[..., :CHOSEN_BY_ALL] = places[0, 0, :CHOSEN_BY_ALL]
        keywords["extra_indices_in_kvcache"] = places
    assert fault(emulator_of(grouped).attend, keywords) is None
    copied_rows = emulator_of(grouped).counts.copied_bytes / (576 + 8 * 8)
    assert copied_rows == pytest.approx(sum(prefill.cache_rows(layer, rows)), rel=0.01)


@pytest.mark.parametrize("variant", EMULATED, indirect=True)
def test_the_work_follows_the_lengths_and_not_the_width(variant):
    def work(width):
        emulator_of(variant).attend(make("cpu", widths=(128, width)), splits=2)
        return emulator_of(variant).counts.multiplies, emulator_of(variant).counts.copied_bytes

    assert work(128) == work(8192)


def test_the_emulator_sees_a_bank_conflict(tmp_path):
    emulator = Emulator(tmp_path, ("gather.h", "kTilePitch = kDim + 8", "kTilePitch = kDim"))
    emulator.attend(make("cpu"), checks_banks=True)
    assert emulator.counts.bank_conflicts > 0


def is_caught(attend):
    try:
        return any(fault(attend, make("cpu", **CASES[name]), splits) for name in TELLING for splits in (1, 3))
    except RuntimeError as error:
        return "at line" in str(error)


BUGS = {
    "no wait": (CUDA, "gather.h", "wait_for_copies<kAhead - 1>();", ""),
    "no barrier": (CUDA, "attention.cu", "block.accumulate();\n    barrier();", "block.accumulate();"),
    "no transpose": (CUDA, "attention.cu", "load_matrices_transposed(values", "load_matrices(values"),
    "a dead row is read": (CUDA, "gather.h", "row.own + kFp8Dims, row.live)", "row.own + kFp8Dims, true)"),
    "no upper bound": (CUDA, "gather.h", " && entry.slot < (first ? a.first.slots : a.second.slots)", ""),
    "no rescaling": (CUDA, "attention.cu", "*= kept.at[i % 2]", "*= 1"),
    "no sink": (CUDA, "merge.h", "weight.total + sink", "weight.total"),
    "an empty split scores 0": (CUDA, "arguments.h", "most = kNoScore", "most = 0.f"),
    "no empty group": (DEEP, "gather.h", "commit_copies();", "if (tile < end) commit_copies();"),
    "no fence": (FUSED, "merge.h", "  fence();\n  barrier();", "  barrier();"),
    "an early arrival": (FUSED, "merge.h", "  fence();\n  barrier();", "  fence();"),
    "repeats are united": (
        PAIRED,
        "grouping.h",
        "(&table.first_places[bucket]) == place",
        "(&table.slots[0]) + 2",
    ),
    "each row reads all": (FOUR, "attention.cu", "own : own >> octet / kOctetsPerRow & 1", "own : own"),
    "a reader is lost": (FOUR, "grouping.h", "earlier | 1u << i", "1u << i"),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_planted_in_the_cuda_source_is_caught(tmp_path, name):
    assert is_caught(Emulator(tmp_path, BUGS[name][1:], BUGS[name][0]).attend)


@pytest.mark.parametrize(
    "bug",
    [
        ("rope + dims, live & ~is_fp8, other=0.0)", "rope + dims)"),
        ("place < length, other=-1", "place < 128, other=-1"),
        ("total * kept + ", "total + "),
        ("parts * shares[:, None]", "parts"),
    ],
    ids=lambda bug: bug[1][:30],
)
def test_a_bug_planted_in_the_triton_source_is_caught(tmp_path, bug):
    path = Path(shutil.copy(triton_attention.__file__, tmp_path))
    plant(tmp_path, path.name, *bug)
    spec = importlib.util.spec_from_file_location("planted", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert is_caught(lambda keywords, splits: module.attend(attention_call(**keywords), splits))
