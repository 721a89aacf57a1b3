"""Two workers behind real smg and the proxy, under the default settings."""

import pytest
import yaml

from sglrig.deploy.run import started
from sglrig.plan import make_plan
from tests.support.balance import STYLES, TWO_WORKERS, split

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("stand_in", "styles"), [(True, ["chat"]), pytest.param(False, STYLES, marks=pytest.mark.drill)]
)
def test_conversations_with_one_system_prompt_are_divided_and_stay(runtime, tmp_path, stand_in, styles):
    path = tmp_path / "pair.yml"
    path.write_text(yaml.safe_dump(TWO_WORKERS | {"stand_in": stand_in, "router": {"port": 29400}}))
    with started(plan := make_plan(str(path))):
        for style, at_once in ((style, at_once) for style in styles for at_once in (1, 16)):
            (most, _), moved = split(plan.url, style, at_once)
            assert (most <= 10, moved) == (True, 0), (style, at_once, most)
