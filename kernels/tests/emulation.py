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
from sglrig_kernels.cuda.build import SOURCES


class Counts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("copied_bytes", "loaded_bytes", "multiplies", "bank_conflicts")
    )


class Emulator:
    def __init__(self, folder, bug=None):
        """`bug` is a file's name, a piece of its text, and what takes that piece's place."""
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        shutil.copy(Path(__file__).with_name("emulator") / "ptx.h", folder)
        if bug:
            plant(folder, *bug)
        flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-fcf-protection=none", "-I."]
        subprocess.run(
            ["g++", *flags, "-x", "c++", "attention.cu", "-o", "emulated.so"], cwd=folder, check=True
        )
        self.library = launch.load(folder / "emulated.so")
        self.library.emulator_counts.restype = ctypes.POINTER(Counts)

    @property
    def counts(self):
        return self.library.emulator_counts().contents

    def attend(self, keywords, splits=None, checks_banks=False):
        def allowed(tensor):
            if tensor is not None and tensor.numel():
                last = sum(
                    (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
                )
                span = (tensor.data_ptr(), (last + 1) * tensor.element_size())
                self.library.emulator_allow(*map(ctypes.c_uint64, span))
            return tensor

        def poisoned(tensor, *shape, **options):
            return allowed(tensor.new_full(shape, torch.nan, **options))

        self.library.emulator_reset(checks_banks)
        call = attention_call(**keywords)
        for source in call.sources:
            for tensor in vars(source).values():
                allowed(tensor)
        with patch.object(torch.Tensor, "new_empty", poisoned):
            return launch.launch(
                self.library, replace(call, q=allowed(call.q), sink=allowed(call.sink)), splits, 0
            )


def plant(folder, name, right, wrong):
    text = (folder / name).read_text()
    assert right in text
    (folder / name).write_text(text.replace(right, wrong, 1))
