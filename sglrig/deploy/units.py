"""A plan's systemd units, as text."""

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sglrig.host import layout
from sglrig.paths import ASSETS
from sglrig.plan import Plan
from sglrig.runtime import launch

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\t": "\\t"})


def quoted(word: str) -> str:
    """One word, which systemd reads back unchanged."""
    return f'"{word.translate(_ESCAPES)}"'


def command_line(argv: list[str]) -> str:
    """Only in a command does systemd expand $. Each flag starts a line, for whoever reads the unit."""
    words = (
        (" \\\n    " if word.startswith("--") else " ") + quoted(word).replace("$", "$$") for word in argv
    )
    return "".join(words).lstrip()


def render_units(plan: Plan) -> dict[str, str]:
    """A unit holds its runtime and its part of the plan, and restarts only when its text changes."""
    templates = Environment(
        loader=FileSystemLoader(ASSETS / "systemd"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"quoted": quoted, "command_line": command_line}
    runtime, names = layout.RUNTIMES / plan.runtime, sorted(service.unit for service in plan.services)
    units = {
        service.unit: templates.get_template("service.j2").render(
            mark=layout.MARK,
            name=service.name,
            model=plan.model.name,
            target=layout.TARGET,
            after=[name for name in names if service.role == "router" and name != service.unit],
            user=layout.USER,
            runtime=runtime,
            environment=launch.environment(service, runtime),
            command=launch.command(service, runtime, layout.ONHOST / plan.onhost),
        )
        for service in plan.services
    }
    return units | {layout.TARGET: templates.get_template("target.j2").render(mark=layout.MARK, units=names)}
