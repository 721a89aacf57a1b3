"""Reaches a host: SSH, the tunnel, the deploy lock, and calls to the agent there."""
