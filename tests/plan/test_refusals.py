import pytest

from sglrig.plan import make_plan
from tests.support.cli import sglrig
from tests.support.plans import pair, refusal


def both(gpus):
    return [{"role": "both", "gpus": gpus}]


@pytest.mark.parametrize(
    ("shipped", "changes", "expected"),
    [
        ("blackwell", {"workers": pair([0, 1], [1, 2])}, "workers[1].gpus uses card 1 twice"),
        ("kpro5", {"workers": both([0, 0])}, "workers[0].gpus uses card 0 twice"),
        ("blackwell", {"workers": pair([0, 1], [2, 3])[:1]}, "prefill without decode"),
        ("blackwell", {"workers": pair([0, 1], [2, 3])[1:]}, "decode without prefill"),
        ("blackwell", {"workers": pair([0, 1], [2, 3]) + both([4, 5])}, "mixes the role both"),
        ("kpro5", {"workers": pair([0], [1])}, "needs 52 GiB for weights, and its 1 x rtx-a6000 has 48 GiB"),
        ("kpro5", {"workers": pair([0], [1])}, "use the profile qwen3.6-27b-fp8"),
        ("blackwell", {"workers": both([0, 1, 2])}, "heads cannot be split over 3"),
        ("kpro5", {"workers": [{"role": "both"}]}, "workers[0].gpus is missing"),
        ("demo", {"workers": both([0])}, "card is cpu"),
        ("kpro5", {"stand_in": True}, "the profile qwen3.6-27b is a real model's"),
        ("sandbox", {"kernels": "triton", "stand_in": True}, "only SGLang can load kernels: triton"),
        ("blackwell", {"card": "rtx-a6000"}, "needs sm_100"),
        ("kpro5", {"sglang": "0.5.10"}, "sglang 0.5.10 is older than 0.5.11"),
        ("kpro5", {"sglang": "0.9.99"}, "sglang 0.9.99 has no patch series"),
        ("kpro5", {"sglang": "latest"}, "not a version"),
        ("kpro5", {"ssh": None}, "ssh is missing"),
        ("kpro5", {"ssh": "-v"}, "ssh starts with -"),
        ("kpro5", {"ssh": "root@box -p 22"}, "not an SSH target"),
        ("kpro5", {"wrokers": []}, "unknown key wrokers\n  help: did you mean workers?"),
        ("kpro5", {"workers": [{"role": "both", "gpu": 0}]}, "workers[0].gpu\n  help: did you mean gpus?"),
        ("kpro5", {"router": {"prot": 1}}, "router.prot\n  help: did you mean port?"),
        ("kpro5", {"card": "rtx-a600"}, "did you mean rtx-a6000?"),
        ("kpro5", {"profile": "qwen3.6"}, "did you mean qwen3.6-27b?"),
        ("kpro5", {"workers": "both"}, "workers must be a list"),
        ("kpro5", {"workers": []}, "workers is empty"),
        ("kpro5", {"workers": ["both"]}, "workers[0] must be a mapping"),
        ("kpro5", {"workers": both("1-0")}, "rising range"),
        ("kpro5", {"router": 30000}, "router must be a mapping"),
        ("kpro5", {"router": {"port": 70000}}, "router.port is '70000'"),
        ("kpro5", {"router": {"port": True}}, "not a port"),
        ("kpro5", {"args": ["--enable-metrics"]}, "args must be a mapping"),
        ("kpro5", {"args": {"log_level": "a", "--log-level": "b"}}, "duplicate key: log-level"),
        ("kpro5", {"args": {"lora-paths": ["a", "--grpc-mode"]}}, "would be read as a flag"),
        ("kpro5", {"env": {"A B": "c"}}, "not a variable's name"),
        ("kpro5", {"env": {"A": "\x1b[2J"}}, "control character"),
        ("kpro5", {"env": {"A": "x" * 32_001}}, "over 32,000 characters"),
        ("kpro5", {"model": "~/weights"}, "neither a folder nor a hub id"),
        ("kpro5", {"replaces": ["ssh"]}, "a deploy itself needs"),
        ("kpro5", {"replaces": ["sglang-*"]}, "not a unit's name"),
        ("kpro5", {"base_port": 32700}, "lower base_port"),
        (
            "blackwell",
            {"workers": pair([0, 1], [2, 3], args={"served-model-name": "other"})},
            "workers[1].args.served-model-name differs",
        ),
    ],
)
def test_a_wrong_host_is_refused_with_its_file_and_key(host_file, shipped, changes, expected):
    path = host_file(shipped, **changes)
    said = refusal(path)
    assert said.startswith(f"error: {path}: ")
    assert expected in said


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [
        ("args", "chat-template", "/models/template.jinja"),
        ("args", "chat-templ", "/models/template.jinja"),
        ("args", "reasoning-parser", "deepseek-r1"),
        ("args", "reasoning-parser", False),
        ("args", "tool-call-parser", "deepseekv32"),
        ("args", "grpc-mode", True),
        ("args", "skip-tokenizer-init", True),
        ("args", "config", "/etc/sglang.yml"),
        ("args", "tp", 2),
        ("args", "dp-size", 2),
        ("args", "port", 4000),
        ("env", "SGLANG_RUST_SERVER", 1),
        ("env", "PYTHONPATH", "/opt/sglang"),
        ("env", "CUDA_VISIBLE_DEVICES", 0),
    ],
)
def test_what_bypasses_the_patches_or_the_plan_is_refused_at_each_level(host_file, section, name, value):
    setting = {section: {name: value}}
    assert f": {section}.{name} " in refusal(host_file("blackwell", **setting))
    on_one_worker = host_file("blackwell", workers=pair([0, 1], [2, 3], **setting))
    assert f": workers[1].{section}.{name} " in refusal(on_one_worker)


def test_the_router_may_not_parse_chats_itself(host_file):
    path = host_file("blackwell", router={"args": {"reasoning-parser": "deepseek_r1"}})
    assert "router.args.reasoning-parser belongs to the router's gRPC mode" in refusal(path)


def test_qwen_may_have_a_template_of_its_own(host_file):
    plan = make_plan(host_file("kpro5", args={"chat-template": "/models/qwen.jinja"}))
    assert "/models/qwen.jinja" in plan.services[0].argv


def test_the_ssh_override_is_checked_too():
    assert "--ssh starts with -" in refusal("kpro5", "-v")


def test_an_unknown_host_gets_the_near_name():
    assert "did you mean kpro5?" in refusal("kpro")


def test_a_refusal_exits_2_with_no_traceback(host_file):
    path = host_file("kpro5", workers=both([0]))
    lines = sglrig("plan", path, expect=2).splitlines()
    assert [line.split(":")[0] for line in lines] == ["error", "  help"]


def test_a_key_cannot_drive_the_terminal(host_file):
    said = sglrig("plan", host_file("kpro5", **{"\x1b]0;title\x07": 1}), expect=2)
    assert "unknown key \\x1b]0;title\\x07" in said
