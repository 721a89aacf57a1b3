"""Closes a worker to all but the router, keeps the API keys' data apart inside it, and warms it up.

A runtime's `sglang` command calls `install` first. So this holds for every SGLang release and patch series,
and in each process that SGLang spawns.
"""

import os
import sys
from pathlib import Path

_LIBRARY = Path(__file__).with_name("loopback.so")


def install(is_main: bool) -> None:
    if is_main and os.environ.get("SGLANG_HOST_IP") == "127.0.0.1":
        _restart_on_loopback()
    os.environ["FORWARDED_ALLOW_IPS"] = ""  # or uvicorn lets a header say who the client is
    from sglrig_worker import servers  # only now, or the restart would import it twice

    servers.protect()


def _restart_on_loopback() -> None:
    """Runs this process again with loopback.c loaded, which its children inherit."""
    if _LIBRARY.name not in os.environ.get("LD_PRELOAD", ""):
        # LD_PRELOAD cannot hold a path with a space in it.
        first = {"LD_PRELOAD": _LIBRARY.name, "LD_LIBRARY_PATH": str(_LIBRARY.parent)}
        lists = {name: ":".join(filter(None, [one, os.environ.get(name)])) for name, one in first.items()}
        os.execve(sys.executable, sys.orig_argv, os.environ | lists)
