"""A runtime is an immutable venv: one lock file, installed and patched, named by a hash of both."""
