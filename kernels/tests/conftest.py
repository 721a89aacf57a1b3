"""With a card, the backends run on it. Without one, Triton is interpreted and CUDA is emulated."""

import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from emulation import Emulator
from sglrig_kernels import sparse_mla_decode


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def device():
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return Emulator(tmp_path_factory.mktemp("emulator"))


@pytest.fixture(params=["cuda", "triton"])
def attend(request, device):
    if (request.param, device) == ("cuda", "cpu"):
        return request.getfixturevalue("emulator").attend
    return lambda keywords, splits=None: sparse_mla_decode(**keywords, backend=request.param, splits=splits)
