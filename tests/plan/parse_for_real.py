"""Runs in the runtime. Gives each command line on stdin to the real parser, and prints its verdict."""

import argparse
import contextlib
import io
import json
import sys

from sglang.srt.server_args import ServerArgs
from smg.launch_router import RouterArgs

parsers = {"sglang": argparse.ArgumentParser(), "smg": argparse.ArgumentParser()}
ServerArgs.add_cli_args(parsers["sglang"])
RouterArgs.add_cli_args(parsers["smg"], use_router_prefix=False)


def complaint(program, _verb, *words):
    parser = parsers[program]
    parser.allow_abbrev = False  # a renamed flag could pass as the beginning of another
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
        parsed = parser.parse_args(words)
        if program == "smg":
            RouterArgs.from_cli_args(parsed, use_router_prefix=False)
    return "".join(said.getvalue().splitlines()[-1:])


complaints = {name: complaint(*argv) for name, argv in json.load(sys.stdin).items()}
flags = {
    program: [
        [option[2:] for option in action.option_strings if option[:2] == "--"] for action in parser._actions
    ]
    for program, parser in parsers.items()
}
print(json.dumps({"complaints": complaints, "flags": flags}))
