import json

from sglrig.host.capacity import save_capacity
from sglrig.host.clients import CAUTIOUS_CONTEXT, configure, save_settings
from sglrig.host.records import Records
from sglrig.plan import make_plan
from sglrig.verify.settings import ServerSettings


def measured(plan, context, slots):
    return save_capacity(plan, plan.models[0], ServerSettings(max_req_input_len=context, total_slots=slots))


def context_for_opencode(plan, capsys, context=None):
    configure(plan, "opencode", None, context)
    (model,) = json.loads(capsys.readouterr().out)["provider"]["sglrig-host"]["models"].values()
    return model["limit"]["context"]


def test_clients_get_the_context_that_the_workers_really_got(host_file, capsys):
    plan = make_plan(host_file("kpro5"))
    assert context_for_opencode(plan, capsys) == CAUTIOUS_CONTEXT
    measured(plan, 98_000, 6)
    save_settings(plan)
    assert (context_for_opencode(plan, capsys), context_for_opencode(plan, capsys, 5000)) == (98_000, 5000)
    assert "model_context_window = 98000" in (Records.of(plan).folder / "clients/codex.toml").read_text()
    assert context_for_opencode(make_plan(host_file("kpro5", model="/other")), capsys) == CAUTIOUS_CONTEXT


def test_a_damaged_record_is_not_used(host_file, capsys):
    plan = make_plan(host_file("kpro5"))
    Records.of(plan).write("capacity.json", "[")
    assert context_for_opencode(plan, capsys) == CAUTIOUS_CONTEXT


def test_getting_less_than_the_flags_promise_is_named():
    plan = make_plan("kpro5")
    assert list(measured(plan, 163_834, 8).shortfalls(plan.models[0])) == []
    context, requests = measured(plan, 119_994, 6).shortfalls(plan.models[0])
    assert "163840 becomes 120000" in context
    assert "allows 8, and becomes 6" in requests
