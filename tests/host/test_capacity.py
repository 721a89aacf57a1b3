import json

from sglrig.host import records
from sglrig.host.capacity import measured
from sglrig.host.clients import CAUTIOUS_CONTEXT, configure, remember
from sglrig.plan import make_plan


def context_for_opencode(plan, capsys, context=None):
    configure(plan, "opencode", None, context)
    (model,) = json.loads(capsys.readouterr().out)["provider"]["sglrig-host"]["models"].values()
    return model["limit"]["context"]


def test_clients_get_the_context_that_the_workers_really_got(host_file, capsys):
    plan = make_plan(host_file("kpro5"))
    assert context_for_opencode(plan, capsys) == CAUTIOUS_CONTEXT
    remember(plan, measured(plan, 98_000, 6))
    assert (context_for_opencode(plan, capsys), context_for_opencode(plan, capsys, 5000)) == (98_000, 5000)
    assert "model_context_window = 98000" in (records.folder(plan) / "clients/codex.toml").read_text()
    assert context_for_opencode(make_plan(host_file("kpro5", model="/other")), capsys) == CAUTIOUS_CONTEXT


def test_a_damaged_record_is_not_used(host_file, capsys):
    plan = make_plan(host_file("kpro5"))
    records.write(plan, "capacity.json", "[")
    assert context_for_opencode(plan, capsys) == CAUTIOUS_CONTEXT


def test_getting_less_than_the_flags_promise_is_named():
    plan = make_plan("kpro5")
    assert list(measured(plan, 163_834, 8).shortfalls(plan)) == []
    context, requests = measured(plan, 119_994, 6).shortfalls(plan)
    assert "163840 becomes 120000" in context
    assert "allows 8, and becomes 6" in requests
