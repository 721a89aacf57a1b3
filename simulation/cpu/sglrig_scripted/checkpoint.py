"""Writes the scripted model's folder: a configuration, and a vocabulary of bytes and markers."""

import json
import sys
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from sglrig_scripted import markers

WIDTH = 64
CONTEXT = 65536
VOCABULARY = 320  # the grammar's mask comes in words of 32 tokens


def write_checkpoint(folder: Path) -> None:
    folder.mkdir(parents=True)
    tokenizer = write_tokenizer(folder)
    config = {
        "architectures": ["ScriptedForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": CONTEXT,
        "dsv4_reasoning_effort_profile": "official",  # the effort prompts of V4-Flash-0731
        "vocab_size": VOCABULARY,
        "bos_token_id": tokenizer.token_to_id(markers.BEGIN),
        "eos_token_id": tokenizer.token_to_id(markers.END),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=1))


def write_tokenizer(folder: Path) -> Tokenizer:
    tokenizer = _byte_tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": markers.BEGIN,
        "eos_token": markers.END,
        "pad_token": markers.END,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1))
    return tokenizer


def _byte_tokenizer() -> Tokenizer:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(
        models.BPE(vocab={symbol: index for index, symbol in enumerate(alphabet)}, merges=[])
    )
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([markers.BEGIN, markers.END])
    visible = (
        markers.USER,
        markers.ASSISTANT,
        markers.THINK,
        markers.END_THINK,
        markers.DSML,
        *markers.UNUSED,
    )
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in visible])
    return tokenizer


if __name__ == "__main__":
    write_checkpoint(Path(sys.argv[1]))
