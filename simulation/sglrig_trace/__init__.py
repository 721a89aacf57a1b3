"""Runs SGLang's scheduler for a card that is not there, and compiles each kernel that it asks for."""
