"""The prompt that DeepSeek's own encoder writes for a chat request."""

from functools import cache
from pathlib import Path
from typing import Any


def recipe_prompt(root: Path, body: dict[str, Any]) -> dict[str, Any]:
    import deepseek_recipe as recipe

    request = recipe.ChatCompletionRequest({**body, "model": "DeepSeek-V4-Pro"})
    return {"tokens": _encoding(root).encode(request.convert(recipe.ConversionOptions()).conversation)}


@cache
def _encoding(root: Path) -> Any:
    import deepseek_recipe as recipe

    tokenizer = recipe.Tokenizer.from_str((root / "tokenizer.json").read_text("utf-8"))
    return recipe.DeepseekV4Encoding().with_tokenizer(tokenizer)
