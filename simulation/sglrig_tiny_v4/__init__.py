"""A tiny DeepSeek-V4, and a check of SGLang's every layer against transformers, on a CPU or on a card."""
