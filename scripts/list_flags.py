"""Prints the flags of `sglang` or `smg` for sglrig/host/importing/PROGRAM_flags.txt.

Run it with that runtime's Python. Each line has one flag's spellings, and then `=` if it takes a value.
"""

import argparse
import sys

parser = argparse.ArgumentParser(add_help=False)
if sys.argv[1] == "smg":
    from smg.launch_router import RouterArgs

    RouterArgs.add_cli_args(parser, use_router_prefix=False)
else:
    from sglang.srt.server_args import ServerArgs

    ServerArgs.add_cli_args(parser)

lines = []
for action in parser._actions:
    names = [option[2:] for option in action.option_strings if option.startswith("--")]
    opposites = [name for name in names[1:] if name.startswith("no-")]
    lines += [[name for name in names if name not in opposites] + ["="] * (action.nargs != 0), opposites]
print(*sorted(" ".join(line) for line in lines if line), sep="\n")
