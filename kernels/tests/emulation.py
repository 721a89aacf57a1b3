"""Builds the CUDA source against emulator/ptx.h, and calls it through the real launcher."""

import ctypes
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

from sglrig_kernels.calls import attention_call
from sglrig_kernels.cuda import launch
from sglrig_kernels.cuda.build import SOURCES, definitions
from sglrig_kernels.variants import CUDA


class Counts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("copied_bytes", "loaded_bytes", "multiplies", "bank_conflicts", "launches")
    )


class Emulator:
    def __init__(self, folder, bug=None, variant=CUDA):
        """`bug` is a file's name, a piece of its text, and what takes that piece's place."""
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        shutil.copy(Path(__file__).with_name("emulator") / "ptx.h", folder)
        if bug:
            plant(folder, *bug)
        flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-fcf-protection=none", "-I."]
        flags += ["-Wno-psabi", *definitions(variant)]
        subprocess.run(
            ["g++", *flags, "-x", "c++", "attention.cu", "-o", "emulated.so"], cwd=folder, check=True
        )
        self.variant, self.library = variant, launch.load(folder / "emulated.so")
        self.library.emulator_counts.restype = ctypes.POINTER(Counts)

    @property
    def counts(self):
        return self.library.emulator_counts().contents

    def allow(self, start, size):
        self.library.emulator_allow(ctypes.c_uint64(start), ctypes.c_uint64(size))

    def attend(self, keywords, splits=None, checks_banks=False):
        return self.attend_call(attention_call(**keywords), splits, checks_banks)

    def attend_call(self, call, splits=None, checks_banks=False):
        def allowed(tensor):
            if tensor is not None and tensor.numel():
                last = sum(
                    (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
                )
                self.allow(tensor.data_ptr(), (last + 1) * tensor.element_size())
            return tensor

        def poisoned(tensor, *shape, **options):
            return allowed(tensor.new_full(shape, torch.nan if tensor.is_floating_point() else 7, **options))

        self.library.emulator_reset(checks_banks)
        launch.arrivals_on.cache_clear()  # a planted bug may have left a counter above zero
        counters = allowed(launch.arrivals_on(call.q.device).counters)
        for source in call.sources:
            for tensor in vars(source).values():
                allowed(tensor)
        call = replace(call, q=allowed(call.q), sink=allowed(call.sink))
        with patch.object(torch.Tensor, "new_empty", poisoned):
            result = launch.launch(self.library, call, splits, 0, self.variant)
        assert not counters.any()
        return result


def plant(folder, name, right, wrong):
    text = (folder / name).read_text()
    assert right in text
    (folder / name).write_text(text.replace(right, wrong, 1))
