"""The docs' commands parse as written, their links lead somewhere, and their examples are real."""

import re
import shlex
import subprocess

import pytest
import typer
from typer.testing import CliRunner

from sglrig.cli import app
from sglrig.deploy import preview
from sglrig.host.state import Release
from sglrig.plan import make_plan
from tests.support.cli import CHECKOUT
from tests.support.fake_host import FakeHost

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
BLOCKS = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)]
COMMANDS = [line for block in BLOCKS for line in block.splitlines() if line.startswith(("sglrig ", "make "))]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_parses(line):
    program, *words = shlex.split(line.partition(" > ")[0], comments=True)
    if program == "make":
        assert (
            subprocess.run(["make", "--dry-run", *words], cwd=CHECKOUT, capture_output=True).returncode == 0
        )
        return
    command = typer.main.get_command(app)
    if words == ["--version"]:
        assert CliRunner().invoke(app, words).exit_code == 0
        return
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context(program, words).args == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings)]


def test_the_example_of_check_is_what_it_prints(host_file):
    host = FakeHost()
    host.deploy(Release.of(make_plan(host_file("kpro5"))))
    todo = host.deploy(Release.of(make_plan(host_file("kpro5", args={"max-running-requests": 4}))))
    printed = "\n".join([*preview.numbered(todo, "kpro5"), *preview.restarts(todo, "kpro5")])
    assert printed in (CHECKOUT / "docs/deploying.md").read_text()


def test_a_test_stands_behind_each_row_of_who_can_reach_what():
    table = (
        (CHECKOUT / "docs/sharing.md").read_text().partition("|---|---|---|---|\n")[2].partition("\n\n")[0]
    )
    source = "".join(path.read_text() for path in (CHECKOUT / "tests").rglob("test_*.py"))
    for row in table.splitlines():
        names = re.findall(r"`(test_\w+)`", row)
        assert names
        assert [name for name in names if f"def {name}(" not in source] == []
