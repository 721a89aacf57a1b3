import re
import subprocess
import sys
from pathlib import Path

import pytest

from sglrig.base.errors import Refused
from sglrig.host.importing import flags
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import router_recipe
from tests.support.cli import CHECKOUT, sglrig
from tests.support.drills import drills_but

QWEN = "python -m sglang.launch_server --model-path Qwen/Qwen3.6-27B --tp 2"
V4_SCRIPT = """\
#!/bin/bash
set -euo pipefail
source /opt/venv/bin/activate
export PATH=/opt/venv/bin:$PATH OMP_NUM_THREADS=$(nproc)
export NCCL_P2P_LEVEL=SYS  # for PCIe
MODEL="${MODEL:-nvidia/DeepSeek-V4-Flash-NVFP4}"
if [ ! -d /data ]; then echo "no disk"; exit 1; fi
case "$1" in
  prefill) export CUDA_VISIBLE_DEVICES=0,1,2,3; PORT=30010; OWN=(--disaggregation-bootstrap-port 8998) ;;
  decode) export CUDA_VISIBLE_DEVICES=4,5,6,7; PORT=30020; OWN=(--cuda-graph-max-bs 64) ;;
esac
exec python3 -m sglang.launch_server \\
  --model "$MODEL" --tp 4 --port $PORT --trust-remote-code $MORE \\
  --disaggregation-mode "$1" --chat-template /root/v4.jinja --api-key s3cret \\
  --mem-fraction-static=0.92 --context-length 1048576 "${OWN[@]}" 2>&1
"""
V4 = {
    "launch.sh": V4_SCRIPT,
    **{
        f"sglang-{role}.service": '[Service]\nEnvironment="HF_HOME=/data/hf" HF_TOKEN=hf_s3cret\n'
        f"ExecStart=/opt/sglang/launch.sh {role}\n"
        for role in ("prefill", "decode")
    },
    "router.service": "[Service]\nExecStart=/opt/venv/bin/python -m sglang_router.launch_router \\\n"
    "# --policy random \\\n  --pd-disaggregation --prefill http://127.0.0.1:30010 8998 \\\n"
    "  --decode http://127.0.0.1:30020 --port 30001 --policy round_robin\n",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", " \n"])
def test_units_and_their_script_become_a_host_with_the_same_cards_flags_and_port(imported, newline):
    plan, _ = imported({name: text.replace("\n", newline) for name, text in V4.items()}, "rtx-pro-6000")
    prefill, decode = plan.workers
    assert (plan.models[0].profile, plan.models[0].name) == (
        "deepseek-v4-flash-nvfp4",
        "nvidia/DeepSeek-V4-Flash-NVFP4",
    )
    assert [(one.role, one.gpus) for one in plan.workers] == [
        ("prefill", [0, 1, 2, 3]),
        ("decode", [4, 5, 6, 7]),
    ]
    assert (decode.flag("cuda-graph-max-bs-decode"), decode.flag("mem-fraction-static")) == ("64", "0.92")
    assert prefill.env["NCCL_P2P_LEVEL"] == "SYS"
    assert (plan.router.port, plan.router.flag("policy")) == (30001, "round_robin")
    assert plan.replaces == ["sglang-prefill.service", "sglang-decode.service", "router.service"]
    assert plan.hub_caches[0] == "/data/hf/hub"


def test_each_thing_that_is_dropped_or_changed_is_named_and_no_secret_is_printed(imported):
    plan, notes = imported(V4, "rtx-pro-6000")
    for name in ("--chat-template", "--api-key", "--port", "HF_TOKEN", "HF_HOME", "PATH", "OMP_NUM_THREADS"):
        assert f"dropped {name}: " in notes
    assert "lowered chunked-prefill-size from 8192 to 4096" in notes
    assert "s3cret" not in notes + Path(plan.file).read_text()


def test_abbreviations_are_written_out_and_the_profile_adds_no_speculation_of_its_own(imported):
    plan, _ = imported({"a.sh": f"{QWEN} --speculative-algo EAGLE --mem-frac 0.88 --port 8000"})
    text = Path(plan.file).read_text()
    assert "speculative-algorithm: EAGLE\n" in text
    assert "mem-fraction-static: 0.88\n" in text
    assert (plan.router.port, plan.workers[0].flag("speculative-num-steps")) == (8000, None)
    assert not [word for word in imported({"a.sh": QWEN})[0].workers[0].argv if "speculative" in word]


@pytest.mark.parametrize(
    ("script", "gpus"),
    [
        (f"CUDA_VISIBLE_DEVICES=2,3 nohup {QWEN} > log 2>&1 &", [[2, 3]]),
        (f"CUDA_VISIBLE_DEVICES=2,3\n{QWEN}", [[0, 1]]),  # it is not exported
        (f"set -a; CUDA_VISIBLE_DEVICES=2,3; set +a; {QWEN}", [[2, 3]]),
        (f"cd /opt && env CUDA_VISIBLE_DEVICES=3,1 uv run {QWEN} | tee log", [[3, 1]]),
        (f"{QWEN} --base-gpu-id 1 --gpu-id-step 2", [[1, 3]]),
        (f"{QWEN} --dp 2", [[0, 1], [2, 3]]),
        (f"for i in 0 1; do {QWEN} --base-gpu-id $((i * 2)) & done; wait", [[0, 1], [2, 3]]),
        (f'go() {{ CUDA_VISIBLE_DEVICES=$1 {QWEN} & }}\ngo 0,1\ngo "2,3"', [[0, 1], [2, 3]]),
        (f'if [ -z "$G" ]; then G=4,5; fi; export CUDA_VISIBLE_DEVICES=$G; {QWEN}', [[4, 5]]),
        (
            f"# {QWEN}\necho {QWEN}\ncat <<END\n{QWEN}\nEND\nsglang serve Qwen/Qwen3.6-27B --tp-size=2",
            [[0, 1]],
        ),
        (f"bash -lc 'export CUDA_VISIBLE_DEVICES=6,7; exec {QWEN}'", [[6, 7]]),
        (f'ARGS="--tp 2 --base-gpu-id 2"; {QWEN.removesuffix("--tp 2")} $ARGS', [[2, 3]]),
        (f'A="{QWEN}"; eval "CUDA_VISIBLE_DEVICES=4,5 $A" | tee log', [[4, 5]]),
        (f'eval "$(conda shell.bash hook)"; while true; do G=2; {QWEN} --base-gpu-id $G; done', [[2, 3]]),
        (f"G=2; while [ $# -gt 0 ]; do G=$1; shift; done; {QWEN} --base-gpu-id $G", [[2, 3]]),
        (f"{QWEN} & until curl -s localhost; do n=$((n + 1)); done", [[0, 1]]),
        (f"f() {{ shift 2; G=$1; return; G=0; }}; f a b 4; {QWEN} --base-gpu-id $G", [[4, 5]]),
        (f'R=({QWEN} --base-gpu-id 2); [ -n "$(cat s)" ] && R+=(--random-seed 1); "${{R[@]}}"', [[2, 3]]),
        (f'A="--base-gpu-id 2"; if has; then A="$A --random-seed 1"; fi; {QWEN} $A', [[2, 3]]),
    ],
)
def test_a_script_gives_the_cards_that_the_shell_would(imported, script, gpus):
    assert [worker.gpus for worker in imported({"a.sh": script})[0].workers] == gpus


def test_values_arrive_as_the_shell_would_pass_them(imported, tmp_path):
    words = r"""--served-model-name "it's \"$N\"  $N \$x" --log-level $N'a b'c\ d"""
    words += " --tool-server yes --lora-paths 010 ~/x"
    script = f"N=null\n{QWEN} {words} --json-model-override-args '{{\"a\": 1}}'"
    real = script.replace(QWEN, r"printf '%s\0'")
    expected = subprocess.check_output(["bash", "-c", real], env={"HOME": "/root"}, text=True).split("\0")[
        :-1
    ]
    assert "\0".join(expected) in "\0".join(imported({"a.sh": script})[0].workers[0].argv)


def test_a_unit_has_its_environment_file_its_drop_ins_and_a_script_beside_it(imported):
    files = {
        "q.service": "[Service]\nEnvironmentFile=/etc/q.env\nUser=me\nExecStart=/bin/false\n",
        "q.service.d/override.conf": "[Service]\nExecStart=\n"
        "ExecStart=-/bin/bash %h/run.sh $MORE --log-level ${A}\n",
        "q.env": '# cards\nCUDA_VISIBLE_DEVICES=2,3\nMORE="--max-running-requests 4"\nA=info\nB=a #1\n',
        "run.sh": f'{QWEN} "$@"',
    }
    plan, _ = imported(files, named=["q.service"])
    (worker,) = plan.workers
    assert (worker.gpus, worker.flag("max-running-requests"), worker.flag("log-level")) == (
        [2, 3],
        "4",
        "info",
    )
    assert worker.env["B"] == "a #1"
    assert plan.hub_caches[0] == "/home/me/.cache/huggingface/hub"


@pytest.mark.parametrize(
    ("model", "profile"),
    [
        ("/models/qwen3.6-27b-fp8/", "qwen3.6-27b-fp8"),
        (f"/root/.cache/huggingface/hub/models--Qwen--Qwen3.6-27B/snapshots/{'f8' * 20}", "qwen3.6-27b"),
        ("deepseek-ai/DeepSeek-V4-Flash-0731", "deepseek-v4-flash-0731"),
        ("/models/current --tool-call-parser deepseekv4", "deepseek-v4-flash"),
        ("deepseek-ai/DeepSeek-V4-Pro --tool-call-parser deepseekv4", "none"),
        ("deepseek-ai/DeepSeek-V4.1-Flash --tool-call-parser deepseekv41", "deepseek-v4.1-flash"),
        ("deepseek-ai/DeepSeek-V4.2-Flash", "none"),
        ("Qwen/Qwen3.8-27B-FP8", "qwen3.8-27b-fp8"),
        ("Qwen/Qwen3.6-35B-A3B", "none"),
    ],
)
def test_the_profile_follows_from_the_model(imported, model, profile):
    card = "{name: Some Card, memory_gb: 96, sm: 12.0}"
    assert (
        imported({"a.sh": f"sglang serve --tp 4 --model-path {model}"}, card)[0].models[0].profile == profile
    )


def test_a_config_file_gives_flags_and_the_command_line_overrules_it(imported):
    config = "model-path: Qwen/Qwen3.6-27B\ntp-size: 2\ncontext-length: 4096\n"
    config += "enable-lora: false\nlog-requests: true\n"
    plan, _ = imported({"a.sh": "sglang serve --context-length 8192 --config=/etc/s.yaml", "s.yaml": config})
    (worker,) = plan.workers
    assert (worker.gpus, worker.flag("context-length")) == ([0, 1], "8192")
    assert {"--log-requests", "--enable-lora"} & {*worker.argv} == {"--log-requests"}


def test_a_variable_gets_todays_name_and_one_that_sglang_never_reads_is_named(imported):
    plan, notes = imported({"a.sh": f"SGLANG_REASONING_EFFORT=max SGLANG_NO_SUCH=1 SGLANG_LOG_GC=1 {QWEN}"})
    assert plan.workers[0].env["SGLANG_DSV4_REASONING_EFFORT"] == "max"
    assert re.findall(r"kept (\w+), but SGLang \S+ never reads it", notes) == ["SGLANG_NO_SUCH"]


def test_nothing_in_a_file_is_executed(imported, tmp_path):
    mark = tmp_path / "ran"
    imported({"a.sh": f"touch {mark}\nexport A=$(touch {mark}) B=`touch {mark}`\n{QWEN} > {mark}"})
    assert not mark.exists()


def with_options(case):
    script = f"PORT=30000 MODE=slow\nwhile [ $# -gt 0 ]; do case $1 in {case};; esac; shift 2; done\n"
    script += f'[ "$MODE" = on ] && MORE=--enable-torch-compile\n{QWEN} --port $PORT $MORE'
    return {"a.service": "[Service]\nExecStart=/opt/a.sh --port 8000 --fast on", "a.sh": script}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.sh": "echo hello"}, "a.sh starts no SGLang server"),
        ({"a.sh": QWEN, "router.service": ""}, "router.service is empty"),
        ({"a.service": "[Service]\nExecStart=/opt/absent.sh"}, "/opt/absent.sh, which was not found"),
        ({"a.service": "[Service]\nExecStart=sglang serve 'x"}, "no closing quotation"),
        ({"launch.sh": V4_SCRIPT}, "cannot tell the value of --disaggregation-mode"),
        ({"a.sh": "sglang serve --model-path $MODEL"}, "cannot tell which model"),
        ({"a.sh": f"CUDA_VISIBLE_DEVICES=$(pick) {QWEN}"}, "cannot tell the cards' numbers"),
        ({"a.sh": f"CUDA_VISIBLE_DEVICES=0 {QWEN}"}, "needs 2 cards, and sees 1"),
        ({"a.sh": f"{QWEN} --pp-size 2"}, "only tensor parallelism"),
        ({"a.sh": QWEN, "b.sh": "sglang serve --model-path a/b"}, "an import takes one model"),
        ({"a.sh": f"{QWEN} --tp 1"}, "needs 52 GiB for weights"),
        (with_options("--port) PORT=$2"), "the loop in line 2 of a.sh"),
        (with_options("--fast) MODE=$2"), "the loop in line 2 of a.sh"),
        (
            {"a.sh": f"\nfor g in $(cards); do {QWEN} & done"},
            "number of servers depends on the loop in line 2",
        ),
        ({"a.sh": f"for ((i = 0; i < 2; i++)); do {QWEN} & done"}, "the loop in line 1"),
        ({"a.sh": f'eval "$(cat settings)"\n{QWEN}'}, "line 1 of a.sh has an eval"),
        ({"a.sh": f"read -r P < port\n{QWEN} --port ${{P:-8000}}"}, "the read in line 1"),
        ({"a.sh": f"export $(xargs < .env)\n{QWEN}"}, "the export in line 1"),
        ({"a.sh": f'R=({QWEN})\nif big; then R+=(--tp 4); fi; "${{R[@]}}"'}, "the condition at line 2"),
        ({"a.sh": "sglang serve --config /etc/absent.yaml"}, "/etc/absent.yaml, which was not found"),
        ({"a.sh": "sglang serve --model-path ./weights"}, "cannot tell where the host keeps ./weights"),
        ({"a.sh": "f() { f; }; f"}, "levels deep"),
        ({"a.sh": "for a in {1..250}; do for b in {1..250}; do :; done; done"}, "over 50,000 statements"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_its_cause(imported, files, expected):
    with pytest.raises(Refused) as caught:
        imported(files)
    assert expected in str(caught.value)


def test_bad_arguments_exit_2(tmp_path):
    (tmp_path / "a.sh").write_text(QWEN)
    (tmp_path / "binary").write_bytes(Path(sys.executable).read_bytes()[:5000])
    for words, expected in {
        "a.sh --card rtx-a6000": "add --ssh",
        "a.sh --ssh box": "--card rtx-a6000",
        "a.sh --ssh box --card a6000": "did you mean rtx-a6000?",
        "absent.service --ssh box --card rtx-a6000": "absent.service is not a file",
        "binary --ssh box --card rtx-a6000": "cannot read binary as text",
    }.items():
        assert expected in sglrig("import", *words.split(), cwd=tmp_path, expect=2)


@pytest.mark.slow
@pytest.mark.parametrize("program", drills_but(["sglang", "smg"], "smg"))
def test_the_list_of_flags_is_that_of_the_real_parser(runtime, program):
    python = (runtime if program == "sglang" else local_runtime(router_recipe())) / "bin/python"
    argv = ["env", "SGLANG_HOST_IP=127.0.0.1", python, "-I", CHECKOUT / "scripts/list_flags.py", program]
    listed = Path(flags.__file__).with_name(f"{program}_flags.txt")
    assert subprocess.check_output(argv, text=True) == listed.read_text(), f"write its output to {listed}"


@pytest.mark.slow
@pytest.mark.drill
def test_the_list_of_variables_is_that_of_the_real_source(runtime):
    argv = [
        "env",
        "SGLANG_HOST_IP=127.0.0.1",
        runtime / "bin/python",
        "-I",
        CHECKOUT / "scripts/list_variables.py",
    ]
    listed = Path(flags.__file__).with_name("sglang_variables.txt")
    assert subprocess.check_output(argv, text=True) == listed.read_text(), f"write its output to {listed}"
