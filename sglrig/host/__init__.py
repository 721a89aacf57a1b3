"""Reaches a host, looks at it, and judges what it sees. Nothing here changes a host."""
