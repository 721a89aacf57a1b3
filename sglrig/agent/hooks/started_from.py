"""Notes the router's unit as it starts. A deploy writes the next one before it stops this run."""

from sglrig.agent import layout
from sglrig.agent.stored import write_file
from sglrig.agent.unit_files import installed_text


def main() -> None:
    write_file(layout.ROUTER_STARTED_FROM, installed_text(layout.ROUTER_UNIT), 0o600)
