"""Reaches and reads a host, and never changes it."""
