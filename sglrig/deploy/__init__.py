"""Changes a host: provisions it, works out a goal, and carries out the steps to it."""
