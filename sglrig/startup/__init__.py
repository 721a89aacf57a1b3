"""Reads a starting worker's log: the stage that it has reached, and the cause of a failure."""
