"""Lists the commands by task, each with its whole summary."""

from typing import Any

from typer.core import TyperGroup

TASKS = {
    "Describe a host": "profiles import plan resolve",
    "Try it on this machine": "demo run sandbox",
    "Deploy": "preflight deploy rollback remove",
    "Operate": "status requests logs stop start restart prune monitoring report",
    "Connect clients": "client keys prompt",
    "Check": "verify gpu-test diagnose",
    "Measure and tune": "bench eval compare optimize tune",
    "Patch SGLang": "upgrade patch",
}


class Commands(TyperGroup):
    def format_commands(self, _context: Any, formatter: Any) -> None:
        is_top = "deploy" in self.commands
        for title, names in (TASKS if is_top else {"Commands": " ".join(self.commands)}).items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), self.commands[name].help) for name in names.split()])
