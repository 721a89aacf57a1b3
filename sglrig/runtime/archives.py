"""Packs the agent into zip files that Python can run. Each is named by its content, and builds no runtime."""

import ast
import hashlib
import io
import tokenize
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_AGENT = Path(__file__).parents[1] / "agent"
_ROUTER_MAIN = "import sys\nfrom sglrig.agent.router.service import main\nsys.exit(main(*sys.argv[1:]))\n"


@dataclass(frozen=True)
class Archive:
    name: str
    sources: dict[str, str]

    def packed(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, source in (
                {"sglrig/__init__.py": "", "sglrig/agent/__init__.py": ""} | self.sources
            ).items():
                archive.writestr(name, source)
        return content.getvalue()


@cache
def agent_archive() -> Archive:
    sources = _sources(_AGENT) | {"__main__.py": "import sglrig.agent.__main__\n"}
    return Archive(f"{_digest(sources)}.pyz", sources)


@cache
def router_archive() -> Archive:
    """Returns the router's archive.

    A new name restarts the router, so the name ignores comments and docstrings.
    """
    sources = _sources(_AGENT / "router", _AGENT / "stored.py") | {"__main__.py": _ROUTER_MAIN}
    return Archive(f"router-{_digest({name: _code(text) for name, text in sources.items()})}.pyz", sources)


def pack(folder: Path) -> Path:
    """Writes both archives, and returns the agent's."""
    for archive in (agent_archive(), router_archive()):
        (folder / archive.name).write_bytes(archive.packed())
    return folder / agent_archive().name


def _sources(folder: Path, *more: Path) -> dict[str, str]:
    paths = sorted([*folder.rglob("*.py"), *more])
    return {f"sglrig/agent/{path.relative_to(_AGENT)}": path.read_text("utf-8") for path in paths}


def _digest(sources: dict[str, str]) -> str:
    return hashlib.sha256(ascii(sources).encode()).hexdigest()[:12]


def _code(source: str) -> str:
    """Cuts the text itself, since a dump of its syntax tree would differ between versions of Python."""
    lines = source.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            lines[node.lineno - 1 : node.end_lineno] = [""] * len(lines[node.lineno - 1 : node.end_lineno])
    return "\n".join(line.rstrip() for line in lines if line.strip())
