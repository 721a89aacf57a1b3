"""Ours serves only what it has won."""

from types import SimpleNamespace

import pytest
import torch

from inputs import make
from sglrig_kernels import accuracy, sparse_mla_decode, stock, trials, tune, workloads
from sglrig_kernels.cuda import launch
from sglrig_kernels.dispatch import Dispatcher
from sglrig_kernels.table import FORCED, Table, key_for


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, device):
    monkeypatch.setenv("SGLRIG_KERNELS_HOME", str(tmp_path))
    return Table(key_for(torch.device(device)))


def served_by(mode, keywords):
    seen = {}
    Dispatcher(mode, seen.__setitem__).attention(lambda **_: None, **keywords)
    return seen["attention"]


def test_only_a_valid_table_sends_a_shape_to_ours(table, device):
    keywords = make(device)
    assert served_by("auto", keywords) == "stock"
    table.winners = {"c4 8": {"2": "triton"}}
    table.save()
    assert served_by("auto", keywords) == "triton"
    for other in ({"heads": 16}, {"extra": None}, {"widths": (192, 512)}, {"window": (1,), "extra": (1,)}):
        assert served_by("auto", make(device, **other)) == "stock"

    text = table.path.read_text()
    for spoilt in (
        text[:50],
        "[]",
        text.replace(table.key["kernels"], "older"),
        text.replace('"format": 1', '"format": 2'),
    ):
        table.path.write_text(spoilt)
        assert served_by("auto", keywords) == "stock"


@pytest.mark.parametrize(
    ("rows", "wanted"), [(8, "cuda"), (9, "triton"), (17, "stock"), (33, "stock"), (9000, "cuda")]
)
def test_between_two_tuned_sizes_ours_must_have_won_both(table, rows, wanted):
    table.winners = {"swa 8": {"8": "cuda", "16": "triton", "32": "stock", "64": "cuda", "2048": "cuda"}}
    assert table.backend("swa 8", rows) == wanted


def test_the_variant_that_won_is_the_one_that_runs(table, card, monkeypatch):
    ran, attend = [], launch.attend
    monkeypatch.setattr(launch, "attend", lambda *words: ran.append(words[-1].name) or attend(*words))
    table.key, table.winners = key_for(torch.device("cuda")), {"c4 8": {"2": "cuda/fused-merge"}}
    table.save()
    assert (served_by("auto", make("cuda")), ran) == ("cuda/fused-merge", ["fused-merge"])
    monkeypatch.setenv(workloads.DRAFT_TOKENS, "4")
    assert served_by("auto", make("cuda")) == "stock"


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("winners", "times", "why"),
    [
        ({}, None, "no table was tuned"),
        ({"swa 8": {"2": "triton"}}, None, "some shapes are not tuned"),
        ({"c4 8": {"2": "stock"}}, {"triton": 9.9, "stock": 10.0}, "it was as fast"),
        ({"c4 8": {"2": "stock"}}, {"triton": "3 values are off", "stock": 10.0}, "failed the tuner's check"),
        ({"c4 8": {"2": "stock"}}, {"triton": 1.0, "stock": "no nvcc"}, "could not be timed (no nvcc)"),
    ],
)
def test_a_call_that_goes_to_stock_says_why(table, device, winners, times, why):
    table.winners, table.evidence, reasons = winners, {"c4 8, 2 rows": {"C4": times}} if times else {}, {}
    table.save()
    Dispatcher("auto", print, reasons.__setitem__).attention(lambda **_: None, **make(device))
    assert why in reasons["attention"]


@pytest.mark.no_gpu
def test_the_switch_that_sglang_sets_for_its_ranks_leads_to_the_same_table(table, device, monkeypatch):
    monkeypatch.setattr(stock, "place_of", lambda role: role)
    monkeypatch.setenv("SGLANG_OPT_USE_TILELANG_INDEXER", "True")
    assert key_for(torch.device(device)) == table.key
    assert table.key["SGLANG_OPT_USE_TILELANG_INDEXER"] is None  # as in the tables that are already stored
    monkeypatch.setenv("SGLANG_OPT_USE_TILELANG_INDEXER", "0")
    assert key_for(torch.device(device)) != table.key
    assert stock.indexer_role() == "torch indexer"


@pytest.mark.parametrize("mode", FORCED)
def test_a_backend_that_is_asked_for_serves_only_where_it_was_checked(table, card, mode):
    table.key, table.winners = key_for(torch.device("cuda")), {"c4 8": {"2": mode}}
    table.save()
    assert served_by(mode, make("cuda")) == "stock"
    table.key = key_for(torch.device("cuda"), mode)
    table.save()
    assert (served_by(mode, make("cuda")), served_by(mode, make("cuda", heads=16))) == (mode, "stock")


@pytest.mark.no_gpu
def test_a_backend_that_is_asked_for_needs_to_be_right_and_not_fast(table, monkeypatch, device):
    def winners():
        shapes = workloads.Workloads(torch.device(device))
        contests = (one for one in tune.contests(shapes, [8], only="triton") if one.shape == "swa 8")
        tune.tune(table, contests, 600, choose=tune.first_right)
        return set(table.winners["swa 8"].values())

    assert winners() == {"triton"}
    wrong = lambda **keywords: sparse_mla_decode(**keywords | {"attn_sink": None})  # noqa: E731
    monkeypatch.setattr(
        trials,
        "sparse_mla_decode",
        lambda **one: (wrong if one["backend"] == "triton" else sparse_mla_decode)(**one),
    )
    assert winners() == {"stock"}


@pytest.mark.no_gpu
@pytest.mark.parametrize("stored", ["{", '{"format": 2, "winners": "of a later release"}'])
def test_a_table_that_cannot_be_read_is_kept(table, stored):
    table.path.write_text(stored)
    table.save()
    assert [path.read_text() for path in table.path.parent.glob("*.unreadable-*")] == [stored]


def test_a_layout_that_we_do_not_know_goes_to_the_original(device):
    keywords = make(device)
    Table(key_for(torch.device(device), "triton"), {"c4 8": {"2": "triton"}}).save()
    assert served_by("triton", keywords) == "triton"
    assert served_by("triton", keywords | {"k_cache": keywords["k_cache"][..., :528]}) == "stock"
    assert served_by("triton", keywords | {"a_new_keyword": 1}) == "stock"


def test_heads_are_unpadded_for_ours_and_padded_again_for_the_original(device):
    winners = {f"{kind} 8": {"2": "triton"} for kind in workloads.KINDS.values()}
    Table(key_for(torch.device(device), "triton"), winners).save()
    layer, keywords = SimpleNamespace(n_local_heads=8), make(device)
    assert Dispatcher("auto", print).heads(lambda *_: 64, layer, 2) == 64
    dispatcher = Dispatcher("triton", print)
    assert dispatcher.heads(lambda *_: 64, layer, 2) == 8

    def original(a_new_keyword, **padded):
        assert padded["q"].shape[2] == 64
        return sparse_mla_decode(**padded, backend="reference")

    out, _ = dispatcher.attention(original, **keywords, a_new_keyword=1)
    assert accuracy.out_fault(out, sparse_mla_decode(**keywords, backend="reference")[0]) is None


@pytest.mark.parametrize(
    ("rounds", "wanted"),
    [
        ([{"cuda": 5.0, "triton": 8.0, "stock": 10.0}], "cuda"),
        ([{"cuda": "3 values of out are off", "triton": 8.0, "stock": 10.0}], "triton"),
        ([{"cuda": 9.9, "stock": 10.0}], "stock"),
        ([{"cuda": 1.0, "stock": 10.0}, {"cuda": 11.0, "stock": 10.0}], "stock"),
        ([{"cuda": 1.0, "stock": "it cannot run"}], "stock"),
    ],
)
def test_a_winner_is_right_and_clearly_faster_at_every_length(rounds, wanted):
    assert tune.winner(rounds) == wanted


@pytest.mark.no_gpu
def test_the_tuner_rules_out_a_backend_that_is_wrong(monkeypatch, device):
    def spoilt(**keywords):
        out, lse = sparse_mla_decode(**keywords)
        return out * (1.05 if keywords["backend"] == "triton" else 1), lse

    shapes = workloads.Workloads(torch.device(device))
    assert isinstance(tune.attention_round(shapes, workloads.SWA, 1, 8)["triton"], float)
    monkeypatch.setattr(trials, "sparse_mla_decode", spoilt)
    assert "are off" in tune.attention_round(shapes, workloads.SWA, 1, 8)["triton"]
