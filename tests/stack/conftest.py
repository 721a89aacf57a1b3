import signal

import pytest
import yaml

from sglrig.base.paths import HOSTS
from sglrig.plan import make_plan
from tests.support.running import running, service_processes


@pytest.fixture(scope="session")
def serving(runtime, tmp_path_factory):
    """The plan of the demo's stack, which runs on ports of its own for all the tests that only ask it."""
    path = tmp_path_factory.mktemp("demo") / "shared.yml"
    ports = {"router": {"port": 30100}, "base_port": 24000}
    path.write_text(yaml.safe_dump(yaml.safe_load((HOSTS / "demo.yml").read_text()) | ports))
    before = service_processes()
    with running("run", path, until="Serving demo at http://127.0.0.1:30100/v1") as run:
        assert len(service_processes() - before) > 3  # the workers have children
        yield make_plan(str(path))
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 0
    assert service_processes() <= before
