"""Applies a patch series to an SGLang tree. Standard library and git only: it also runs on the host."""
