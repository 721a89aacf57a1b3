"""Scores a model's answers with sgl-eval, SGLang's own harness, and compares two such scores."""
