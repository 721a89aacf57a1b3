import functools

import pytest
import yaml
from hypothesis import settings

from sglrig.base.paths import HOSTS
from sglrig.runtime.local import local_runtime
from sglrig.runtime.recipe import recipe_for
from sglrig.verify import key
from tests.support.cli import IN_PROCESS
from tests.support.install import install

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_data_folder(tmp_path_factory):
    """Keeps the tests' deploys out of the records of whoever runs them."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def _commands_in_process(request, monkeypatch):
    """A drill runs each command as a process, as a user does."""
    monkeypatch.setattr(key, "_in_use", set())
    before = IN_PROCESS.set(not request.node.get_closest_marker("drill"))
    yield
    IN_PROCESS.reset(before)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps the stacks in one process, so that one runs at a time, and the tests of a fixture together."""
    for item in items:
        folder = item.path.parent.name
        group = (
            "stacks" if folder in ("sandbox", "stack") else folder if folder == "patches" else item.path.stem
        )
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def host_file(tmp_path):
    """Writes a shipped host's file with some keys changed, and returns its path. None drops a key."""

    def write(shipped, **changes):
        document = yaml.safe_load((HOSTS / f"{shipped}.yml").read_text()) | changes
        path = tmp_path / "host.yml"
        path.write_text(yaml.safe_dump({key: value for key, value in document.items() if value is not None}))
        return str(path)

    return write


@pytest.fixture(scope="session")
def runtime():
    """The patched CPU runtime, with the kernels. `make demo` has the same base."""
    return local_runtime(recipe_for("0.5.23", "cpu"))


@pytest.fixture(scope="session")
def installs(tmp_path_factory):
    return functools.cache(lambda source: install(source, tmp_path_factory.mktemp(source)))


# With a wider scope, pytest would regroup the tests by this parameter and start their stacks twice.
@pytest.fixture(params=["wheel", "git"])
def installed(request, installs):
    """sglrig as a user has it who has no checkout."""
    return installs(request.param)
