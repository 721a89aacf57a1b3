"""What every other package uses. It knows nothing of SGLang."""
