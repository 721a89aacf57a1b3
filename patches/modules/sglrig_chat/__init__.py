"""The logic behind sglrig's patches, installed as sglang.srt.sglrig_chat. It imports nothing of SGLang."""
