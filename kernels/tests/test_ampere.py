"""On the Ampere route there is no stock, so ours serve each call or it is refused by name."""

from types import SimpleNamespace

import pytest
import torch

from inputs import CASES, make
from sglrig_kernels import accuracy, ampere, sparse_mla_decode, tune
from sglrig_kernels.ampere import is_taken
from sglrig_kernels.dispatch import Dispatcher
from sglrig_kernels.table import Table, key_for
from sglrig_kernels.trials import AttentionTrials
from sglrig_kernels.workloads import C4, Workloads


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, device):
    monkeypatch.setenv("SGLRIG_KERNELS_HOME", str(tmp_path))
    monkeypatch.setenv(ampere.SWITCH, "1")
    return Table(key_for(torch.device(device)))


def stock(*_words, **_keywords):
    pytest.fail("the call was handed to stock")


def on_the_route(keywords, mode="auto"):
    seen, whys = {}, []
    dispatcher = Dispatcher(mode, seen.__setitem__, lambda _, why: whys.append(why), has_stock=False)
    got = dispatcher.attention(stock, **keywords)
    assert accuracy.attention_fault(got, sparse_mla_decode(**keywords, backend="reference")) is None
    return seen["attention"], whys


def test_a_drafts_wider_window_goes_to_its_winner(table, device):
    table.winners = {"draft 8": {"1": "triton/wide-tile"}}
    table.save()
    assert on_the_route(make(device, **CASES["a draft's 133 of 192"])) == ("triton/wide-tile", [])


def test_a_shape_that_is_not_tuned_goes_to_the_default_variant_and_says_so(card):
    served, (why,) = on_the_route(make("cuda"))
    assert (served, "not tuned" in why) == ("cuda", True)


def test_a_shape_at_which_each_variant_was_wrong_is_refused_at_the_first_call(table, device):
    table.winners = {"c4 8": {"2": "triton"}, "c128 8": {"2048": "stock"}}
    table.evidence = {"c128 8, 2048 rows": {"C128 8K": {"cuda": "3 values are off", "triton": "it hung"}}}
    table.save()
    with pytest.raises(ValueError, match=r"c128 8, 2048 rows \(cuda: 3 values are off; triton: it hung\)"):
        on_the_route(make(device))


def test_a_call_that_ours_cannot_take_is_refused_by_name(device):
    keywords = make(device)
    with pytest.raises(
        ValueError, match="no attention kernel on this card takes the call: k_cache has the shape"
    ):
        on_the_route(keywords | {"k_cache": keywords["k_cache"][..., :528]})


def test_heads_are_never_padded():
    dispatcher = Dispatcher("auto", lambda *_: None, has_stock=False)
    assert dispatcher.heads(lambda *_: 64, SimpleNamespace(n_local_heads=8), 1) == 8


def test_the_fastest_variant_that_is_always_right_wins():
    rounds = [{"a": 1.0, "b": 2.0, "c": 3.0}, {"a": "3 values are off", "b": 9.0, "c": 4.0}]
    assert [tune.fastest(rounds, barred) for barred in ("", "c", "bc")] == ["c", "b", "stock"]


@pytest.mark.no_gpu
def test_the_tuner_has_no_rival_and_checks_the_drafts_window_too():
    first = {one.shape: one for one in tune.contests(Workloads(torch.device("cpu")), [8], only="triton")}
    assert first.keys() == {"c4 8", "c128 8", "swa 8", "draft 8", "indexer"}
    (play,) = first["draft 8"].rounds.values()
    assert isinstance(play()["triton"], float)
    assert tune.indexer_round(Workloads(torch.device("cpu")), 1, 1024).keys() == {"triton"}


@pytest.mark.parametrize(
    ("rows", "draft_tokens", "most"), [(64, 1, 1), (1, 4, 1), (64, 3, 2), (64, 4, 4), (2048, 1, 4)]
)
def test_groups_of_rows_compete_where_neighbours_are_one_requests(rows, draft_tokens, most):
    tried = AttentionTrials(C4, rows, 8).variants(Workloads(torch.device("cpu"), draft_tokens))
    assert max(one.query_rows for one in tried) == most


@pytest.mark.parametrize(
    ("capability", "wanted"), [((8, 0), True), ((8, 9), True), ((9, 0), False), ((12, 0), False)]
)
def test_without_the_switch_only_ampere_and_ada_take_it(monkeypatch, capability, wanted):
    monkeypatch.delenv(ampere.SWITCH)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert is_taken() == wanted
