"""Searches a host's candidates for the fastest configuration whose answers are no worse."""
