"""One-off programs that a deploy runs in a runtime."""
