import functools
import json

import pytest
import yaml

from sglrig.base.paths import HOSTS
from sglrig.host.state import Release
from sglrig.plan import make_plan


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Makes the release of `blackwell` with some keys changed."""
    path = tmp_path_factory.mktemp("releases") / "host.yml"

    @functools.cache
    def make(keys):
        path.write_text(
            yaml.safe_dump(yaml.safe_load((HOSTS / "blackwell.yml").read_text()) | json.loads(keys))
        )
        return Release.of(make_plan(str(path)))

    return lambda workers, **keys: make(json.dumps({"workers": workers} | keys))
