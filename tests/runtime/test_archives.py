import shutil

import pytest

from sglrig.runtime import archives


@pytest.mark.parametrize(
    ("file", "old", "new", "restarts"),
    [
        ("canary/transfers.py", "BLAME_SECONDS = ", "BLAME_SECONDS = 1 + ", False),
        ("router/proxy.py", "\nROUTES", "\n# A comment.\n\nROUTES", False),
        ("router/proxy.py", '"""Passes', '"""It passes\n', False),
        ("router/upload.py", "64 * 2**20", "128 * 2**20", True),
    ],
)
def test_only_a_change_to_its_own_code_renames_the_routers_bundle(
    tmp_path, monkeypatch, file, old, new, restarts
):
    shipped = archives.agent_archive().name, archives.router_archive().name
    agent = shutil.copytree(archives._AGENT, tmp_path / "agent")
    (agent / file).write_text((agent / file).read_text().replace(old, new))
    monkeypatch.setattr(archives, "_AGENT", agent)
    assert archives.agent_archive.__wrapped__().name != shipped[0]
    assert (archives.router_archive.__wrapped__().name != shipped[1]) == restarts
