"""Measures a server's speed and the quality of its answers."""
