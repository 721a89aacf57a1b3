"""A release's flags and variables, as its own parser and its own registry declare them."""

import argparse
from typing import Any

Setting = dict[str, Any]  # see `sglrig.series.impact.Setting`


def flags() -> dict[str, Setting]:
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser(add_help=False)
    ServerArgs.add_cli_args(parser)
    return {option: _flag(action) for action in parser._actions for option in action.option_strings}


def variables() -> dict[str, Setting]:
    from sglang.srt import environ

    fields = {name: one for name, one in vars(environ.Envs).items() if isinstance(one, environ.EnvField)}
    found: dict[str, Setting] = {
        name: {"default": None if callable(field.default) else repr(field.default)}
        for name, field in fields.items()
    }
    for name, field in fields.items():
        if former := getattr(field, "deprecated_name", None):
            found[former] = {"successor": name}
    for name, retired in getattr(environ, "_DEPRECATED_ENVS", {}).items():
        found[name] = {"successor": retired.replacement, "retired": retired.note or "it is deprecated"}
    for name, advice in getattr(environ, "REMOVED_ENVS", {}).items():
        found[name] = {"refused": str(advice)}
    return found


def _flag(action: argparse.Action) -> Setting:
    is_retired = "Deprecated" in type(action).__name__ or (action.help or "").lower().startswith("deprecated")
    return {
        "field": action.dest,
        "default": None if action.default is argparse.SUPPRESS else repr(action.default),
        "choices": [str(choice) for choice in action.choices or ()],
        "successor": getattr(action, "new_flag", None),
        "retired": action.help if is_retired else None,
        "refused": getattr(action, "error_message", None),
    }
