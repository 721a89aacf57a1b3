"""With a card, the backends run on it. Without one, Triton is interpreted and CUDA is emulated."""

import os
from functools import partial

import pytest
import torch

HAS_CARD = torch.cuda.is_available()
if not HAS_CARD:
    os.environ["TRITON_INTERPRET"] = "1"

from fake_card import FakeCard, emulator_of  # noqa: E402
from sglrig_kernels import ampere, sparse_mla_decode  # noqa: E402
from sglrig_kernels.variants import VARIANTS  # noqa: E402

OTHERS = "others"


def pytest_addoption(parser):
    parser.addoption(
        "--variant", choices=[*VARIANTS, OTHERS], help="run only its tests, so that a fault ends no other"
    )


def pytest_collection_modifyitems(config, items):
    def variant_of(item):
        return item.callspec.params.get("variant", OTHERS) if hasattr(item, "callspec") else OTHERS

    if chosen := config.getoption("--variant", None):
        items[:] = [item for item in items if variant_of(item) == chosen]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _on_any_card_alike(monkeypatch):
    """Only the switch takes the Ampere route, so that an Ampere card runs the same tests as another."""
    monkeypatch.delenv(ampere.SWITCH, raising=False)
    monkeypatch.setattr(ampere, "is_taken", lambda: ampere.SWITCH in os.environ)


@pytest.fixture(scope="session")
def device():
    return "cuda" if HAS_CARD else "cpu"


@pytest.fixture
def fake_card():
    if HAS_CARD:
        pytest.skip("Triton does not interpret where there is a card")
    with FakeCard().installed() as card:
        yield card


@pytest.fixture
def card(request):
    """The real card, or else the fake one."""
    return None if HAS_CARD else request.getfixturevalue("fake_card")


@pytest.fixture(params=VARIANTS)
def variant(request):
    return VARIANTS[request.param]


@pytest.fixture
def attend_on_card(variant):
    return partial(_attend, variant)


@pytest.fixture
def attend(variant):
    return (
        emulator_of(variant).attend
        if variant.backend == "cuda" and not HAS_CARD
        else partial(_attend, variant)
    )


def _attend(variant, keywords, splits=None):
    return sparse_mla_decode(**keywords, backend=variant.backend, variant=variant.name, splits=splits)
