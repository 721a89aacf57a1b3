"""Scripted weights for the demo: DeepSeek-V4's wire format, with a script where the network would be."""
