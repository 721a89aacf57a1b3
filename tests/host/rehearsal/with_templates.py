"""Runs in the runtime: holds parsers against chat templates, and prints what was chosen or refused for each.

Usage: CHECKPOINT CASES, where CASES maps a name to a template's path and the two parsers of the flags.
"""

import json
import re
import sys
from pathlib import Path
from unittest.mock import patch

from sglang.srt.parser import template_detection
from transformers import PreTrainedTokenizerFast

from sglrig.agent.rehearsal import chat, parsers, settings

# A real vocabulary has each of these as one token.
MARKER = re.compile(
    r"<[|｜][^<>\s]+>|<[^<>\s]+[|｜]>|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call|arg_key|arg_value)>"
)


def held(template, reasoning_parser, tool_call_parser):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=f"{checkpoint}/tokenizer.json", bos_token="<s>", eos_token="</s>"
    )
    tokenizer.add_tokens(sorted(set(MARKER.findall(template))))
    tokenizer.chat_template = template
    forced, switch = template_detection.detect_reasoning_pattern(template)
    guesses = {
        "reasoning_parser": template_detection.detect_reasoning_parser(template, tokenizer, switch, forced),
        "tool_call_parser": template_detection.detect_tool_call_parser(template, tokenizer, switch, forced),
    }
    asked = {"reasoning_parser": reasoning_parser, "tool_call_parser": tool_call_parser}
    with patch.object(chat, "load_tokenizer", return_value=tokenizer):
        try:
            found = parsers.fitting(asked, server_args.resolved_dict() | guesses, server_args, config)
        except parsers.Misfit as error:
            return str(error)
    thinking = "never" if not found["thinks"] else "switch" if found["thinking_switch"] else "always"
    return [found["reasoning_parser"], found["tool_call_parser"], thinking]


checkpoint, cases = sys.argv[1], json.loads(sys.argv[2])
flags = ["--model-path", checkpoint, "--device", "cpu", "--attention-backend", "torch_native"]
server_args, config, _ = settings.resolve(flags, {})
assert chat.load_tokenizer(server_args.resolved_dict()).eos_token  # the cases below bring their own
print(
    json.dumps({name: held(Path(path).read_text("utf-8"), *asked) for name, (path, *asked) in cases.items()})
)
