import signal

import pytest
import yaml

from sglrig.base.paths import HOSTS
from sglrig.plan import make_plan
from tests.support.running import running, service_processes


@pytest.fixture(scope="session")
def serving(runtime, installs, tmp_path_factory):
    """The plan of the demo's stack, which an installed wheel runs for all the tests that only ask it."""
    path = tmp_path_factory.mktemp("demo") / "shared.yml"
    ports = {"router": {"port": 30100}, "base_port": 24000}
    path.write_text(yaml.safe_dump(yaml.safe_load((HOSTS / "demo.yml").read_text()) | ports))
    plan, program = make_plan(str(path)), installs("wheel")
    before = service_processes(plan)
    with running("run", path, until="Serving demo at http://127.0.0.1:30100/v1", program=program) as run:
        assert len(service_processes(plan) - before) > 3  # the workers have children
        yield plan
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 0
    assert service_processes(plan) <= before
