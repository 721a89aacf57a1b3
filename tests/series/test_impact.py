"""What an upgrade reports of a host's flags, variables and kernel hooks."""

from pathlib import Path

import pytest

from sglrig.plan import make_plan
from sglrig.series import command
from sglrig.series.hooks import changed_hooks
from sglrig.series.impact import KnownSettings, Setting, changes_to_own, other_defaults
from tests.support.plans import TWO_MODELS
from tests.support.trees import write_files

OLD = {"--old-size": Setting(field="size", default="1"), "--unset": Setting(field="unset", default="1")}
ATTENTION = "sglang/kernels/ops/attention/flash_mla_sm120.py"
HOOKED = {
    ATTENTION: "def flash_mla_with_kvcache_sm120(q: Tensor, k): ...",
    "sglang/srt/user.py": "from a import flash_mla_with_kvcache_sm120 as attend\nattend(q, k=k)",
}


@pytest.fixture
def workers(host_file):
    return make_plan(host_file("demo", args={"old-siz": "big"}, env={"SGLANG_A": "1"})).workers


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (OLD, None),
        ({}, "--old-size is removed"),
        ({"--old-sizes": Setting(field="sizes")}, "--old-size is removed. New and similar: --old-sizes"),
        ({"--size": Setting(field="size")}, "--old-size is renamed to --size"),
        (
            {"--old-size": Setting(successor="--b")},
            "--old-size is renamed to --b, and the old name still works",
        ),
        ({"--old-size": Setting(refused="use --b")}, "--old-size is removed: use --b"),
        ({"--old-size": Setting(retired="No effect.")}, "--old-size is deprecated: No effect."),
        ({"--old-size": Setting(choices=["a", "b"])}, "--old-size no longer takes big: use a, b"),
        (
            {"--old-size": Setting(default="2")},
            "--old-size has a new default, 2 for 1. This host sets its own",
        ),
    ],
)
def test_each_change_to_a_flag_of_the_host_gets_one_line(workers, flags, said):
    assert changes_to_own(workers, KnownSettings(OLD, {}), KnownSettings(flags, {})) == (
        [said] if said else []
    )


def test_a_variable_counts_only_if_sglang_read_it(workers):
    old = KnownSettings({}, {"SGLANG_A": Setting(), "SGLANG_B": Setting()})
    assert changes_to_own(workers, old, KnownSettings({}, {})) == ["SGLANG_A is removed"]


def test_a_new_default_of_what_the_host_does_not_set_is_listed_apart(workers):
    old, new = (
        KnownSettings(
            {name: one.model_copy(update={"default": default}) for name, one in OLD.items()},
            dict.fromkeys(("SGLANG_A", "SGLANG_B"), Setting(default=default)),
        )
        for default in "12"
    )
    assert other_defaults(workers, old, new) == ["--unset: 1 becomes 2", "SGLANG_B: 1 becomes 2"]


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        (ATTENTION, "Tensor, k): ...", "torch.Tensor,\n  k):\n  return 1", []),
        (ATTENTION, "k)", "k, scale=1)", ["  - def (q, k)", "  + def (q, k, scale=1)"]),
        (ATTENTION, "k): ...", "**kw): kw.get('k')", ["  - def (q, k)", "  + def (q, **kw, k)"]),
        ("sglang/srt/user.py", "k=k", "k=v", ["  - user.py: attend(q, k=k)", "  + user.py: attend(q, k=v)"]),
    ],
)
def test_a_hook_is_listed_when_its_function_is_declared_or_called_differently(tmp_path, file, old, new, said):
    write_files(tmp_path / "old", HOOKED)
    write_files(tmp_path / "new", HOOKED | {file: HOOKED[file].replace(old, new)})
    assert changed_hooks(tmp_path / "old", tmp_path / "new")[1:] == said


def test_a_hook_whose_function_has_gone_is_named(tmp_path):
    write_files(tmp_path / "old", HOOKED)
    (line,) = changed_hooks(tmp_path / "old", tmp_path / "new")
    assert line.endswith("flash_mla_with_kvcache_sm120 is gone, so its hook will not load")


def test_an_upgrade_checks_each_worker_with_its_own_profile(host_file, monkeypatch, capsys):
    flag = "--mamba-full-memory-ratio"  # only Qwen's profile has it
    known = {"0.5.23": {flag: Setting()}, "1.0.1": {}}
    monkeypatch.setattr(command, "rebase", lambda *_: None)
    monkeypatch.setattr(command, "stock_tree", Path)
    monkeypatch.setattr(command, "_settings", lambda host, *_: KnownSettings(known[host.sglang], {}))
    command.upgrade("1.0.1", host_file("blackwell", workers=TWO_MODELS))
    assert f"{flag} is removed" in capsys.readouterr().out
