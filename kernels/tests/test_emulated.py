"""What the emulator counts, and the planted bugs that show the suite can fail."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from emulation import Emulator, plant
from inputs import CASES, fault, make
from sglrig_kernels import triton_attention
from sglrig_kernels.calls import attention_call

pytestmark = pytest.mark.no_gpu

TELLING = ("holes", "junk past the length", "indices past the cache", "peaked", "extreme sinks")


@pytest.mark.parametrize("heads", [8, 16, 32])
def test_a_live_row_is_copied_once_and_no_bank_conflicts(emulator, heads):
    emulator.attend(make("cpu", heads, window=(40,), extra=(70,)), splits=2, checks_banks=True)
    assert (emulator.counts.copied_bytes, emulator.counts.bank_conflicts) == (110 * 576, 0)


def test_the_work_follows_the_lengths_and_not_the_width(emulator):
    def work(width):
        emulator.attend(make("cpu", widths=(128, width)), splits=2)
        return emulator.counts.multiplies, emulator.counts.copied_bytes, emulator.counts.loaded_bytes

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


@pytest.mark.parametrize(
    "bug",
    [
        ("gather.h", "  wait_for_copies();\n", ""),
        ("attention.cu", "    block.accumulate();\n    barrier();", "    block.accumulate();"),
        ("attention.cu", "load_matrices_transposed(values", "load_matrices(values"),
        ("gather.h", "own + kFp8Dims, live)", "own + kFp8Dims, true)"),
        ("gather.h", "slot >= 0 && slot < (first ? a.first.slots : a.second.slots)", "slot >= 0"),
        ("attention.cu", "*= kept.at[i % 2]", "*= 1"),
        ("merge.h", "weight.total + sink", "weight.total"),
    ],
    ids=lambda bug: bug[1].strip()[:30],
)
def test_a_bug_planted_in_the_cuda_source_is_caught(tmp_path, bug):
    assert is_caught(Emulator(tmp_path, bug).attend)


@pytest.mark.parametrize(
    "bug",
    [
        ("tl.arange(0, 64), live[:, None], other=0.0)", "tl.arange(0, 64))"),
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
