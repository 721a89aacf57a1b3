"""Gathers a host's facts and judges them. Nothing here changes a host."""
