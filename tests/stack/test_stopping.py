"""However a run ends, none of its processes stays. `test_demo.py` covers a stack that is serving."""

import signal

import pytest

from tests.support.cli import sglrig
from tests.support.running import running, service_processes
from tests.support.waiting import eventually

pytestmark = pytest.mark.drill


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_start_up_stops_everything(runtime, number):
    before = service_processes()
    with running("run", "demo", until="Started") as run:
        assert len(service_processes() - before) >= 3
        run.send_signal(number)
        assert run.wait(60) == 128 + number
        assert "Traceback" not in run.stdout.read()
    assert service_processes() <= before


def test_the_services_die_with_a_killed_sglrig(runtime):
    before = service_processes()
    with running("run", "demo", until="Started") as run:
        assert service_processes() - before
        run.kill()
    eventually(lambda: service_processes() <= before)


def test_a_service_that_dies_is_named_with_its_last_words(runtime, host_file):
    before = service_processes()
    said = sglrig("run", host_file("demo", router={"args": {"policy": "fastest"}}), expect=1)
    assert "error: router exited with status 2" in said
    assert "invalid choice: 'fastest'" in said
    assert service_processes() <= before
