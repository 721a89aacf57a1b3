"""Has this runtime's own parsers judge command lines."""

import argparse
import contextlib
import functools
import io
from collections.abc import Callable
from typing import Any

from sglrig.agent.protocol import remote


@functools.cache
def _parser(program: str) -> Callable[[list[str]], Any]:
    if program == "smg":
        from smg.launch_router import parse_router_args

        return functools.partial(parse_router_args)
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser(prog="sglang serve")
    ServerArgs.add_cli_args(parser)
    return parser.parse_args


def _complaint(program: str, _verb: str, *words: str) -> str:
    parse = _parser(program)
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            parse(list(words))
        except SystemExit:
            return "".join(said.getvalue().splitlines()[-1:]) or "these flags end the program at once"
    return ""


@remote
def complaints(command_lines: dict[str, list[str]]) -> dict[str, str]:
    found = {name: _complaint(*argv) for name, argv in command_lines.items()}
    return {name: complaint for name, complaint in found.items() if complaint}
