"""The tokens with which DeepSeek-V4 frames a conversation."""

BEGIN = "<｜begin▁of▁sentence｜>"
END = "<｜end▁of▁sentence｜>"
USER = "<｜User｜>"
ASSISTANT = "<｜Assistant｜>"
THINK = "<think>"
END_THINK = "</think>"
DSML = "｜DSML｜"

# The demo never uses these, but DeepSeek's encoder refuses a vocabulary that lacks them.
_TASKS = ("action", "query", "authority", "domain", "title", "read_url")
_GROUNDING = tuple(f"{slash}{name}" for name in ("ref", "box", "point", "polygon") for slash in ("", "/"))
UNUSED = tuple(
    f"<｜{name}｜>" for name in ("System", "latest_reminder", "deepseek_image", *_TASKS, *_GROUNDING)
)
