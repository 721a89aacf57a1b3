"""The shipped plans and the guards, held against SGLang's and smg's own argument parsers."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from sglrig.agent.flags import spells
from sglrig.base.paths import HOSTS
from sglrig.plan import guards, make_plan
from sglrig.plan.catalog import release_for
from sglrig.plan.schema import DEFAULT_SGLANG
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import router_recipe
from tests.support.plans import pair
from tests.support.rehearsals import GPU_PROFILES

pytestmark = pytest.mark.slow

WORKER_GUARDS = guards.WORKER_FLAGS | guards.REPLICA_FLAGS | guards.TEMPLATE_FLAGS
GUARDS = [("sglang", WORKER_GUARDS), ("smg", guards.ROUTER_FLAGS)]
RENAMED = "a flag that SGLang has renamed"


def shipped_plans(folder):
    """Each host, and each GPU profile as one worker and as a pair."""
    yield from (make_plan(path.stem) for path in HOSTS.glob("*.yml"))
    for name, profile in GPU_PROFILES.items():
        if release_for(profile) != DEFAULT_SGLANG:  # its rehearsal parses its flags with its own release
            continue
        for shape, workers in {"one": [{"role": "both", "gpus": "0-1"}], "pair": pair("0-1", "2-3")}.items():
            path = folder / f"{name}-{shape}.yml"
            path.write_text(
                yaml.dump({"ssh": "a", "card": "rtx-pro-6000", "profile": name, "workers": workers})
            )
            yield make_plan(str(path))


@pytest.fixture(scope="module")
def verdict(runtime, tmp_path_factory):
    plans = shipped_plans(tmp_path_factory.mktemp("hosts"))
    commands = {f"{plan.host} {service.name}": service.argv for plan in plans for service in plan.services}
    commands[RENAMED] = [*commands["kpro5 worker-0"], "--cuda-graph-max-bs", "8"]
    verdict = {"complaints": {}, "flags": {}}
    for program, folder in {"sglang": runtime, "smg": local_runtime(router_recipe())}.items():
        output = subprocess.check_output(
            [folder / "bin/python", "-I", Path(__file__).with_name("parse_for_real.py"), program],
            input=json.dumps({name: argv for name, argv in commands.items() if argv[0] == program}),
            env=os.environ | make_plan("demo").services[0].env,
            text=True,
        )
        own = json.loads(output.splitlines()[-1])
        verdict["complaints"] |= own["complaints"]
        verdict["flags"][program] = own["flags"]
    assert verdict["complaints"].keys() == commands.keys()
    return verdict


def test_every_shipped_plan_parses(verdict):
    complaints = {name: text for name, text in verdict["complaints"].items() if text}
    assert "--cuda-graph-max-bs" in complaints.pop(RENAMED)
    assert complaints == {}


@pytest.mark.parametrize(("program", "guarded"), GUARDS, ids=["sglang", "smg"])
def test_each_guard_covers_every_spelling_of_a_real_flag(verdict, program, guarded):
    spellings = {name for names in verdict["flags"][program] if guarded.keys() & names for name in names}
    assert guarded.keys() <= spellings
    assert [name for name in spellings if not any(spells(name, flag) for flag in guarded)] == []


@pytest.mark.parametrize(("program", "guarded"), GUARDS, ids=["sglang", "smg"])
def test_no_other_real_flag_is_taken_for_a_guarded_one(verdict, program, guarded):
    others = [name for names in verdict["flags"][program] if not guarded.keys() & names for name in names]
    assert len(others) > 50
    assert [name for name in others if any(spells(name, flag) for flag in guarded)] == []
