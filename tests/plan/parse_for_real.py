"""Runs in a runtime. Gives each command line on stdin to a program's real parser, and prints its verdict."""

import argparse
import contextlib
import io
import json
import sys

parser = argparse.ArgumentParser(allow_abbrev=False)  # a renamed flag could pass as the beginning of another
if sys.argv[1] == "smg":
    from smg.launch_router import RouterArgs

    RouterArgs.add_cli_args(parser, use_router_prefix=False)
else:
    from sglang.srt.server_args import ServerArgs

    ServerArgs.add_cli_args(parser)


def complaint(program, _verb, *words):
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
        parsed = parser.parse_args(words)
        if program == "smg":
            RouterArgs.from_cli_args(parsed, use_router_prefix=False)
    return "".join(said.getvalue().splitlines()[-1:])


complaints = {name: complaint(*argv) for name, argv in json.load(sys.stdin).items()}
flags = [[option[2:] for option in action.option_strings if option[:2] == "--"] for action in parser._actions]
print(json.dumps({"complaints": complaints, "flags": flags}))
