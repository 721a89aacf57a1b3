"""Runs SGLang's real HTTP app and chat code in one process, over an engine that plays a given output.

It runs in SGLang's environment. `sglrig.series.harness` starts it, and sends it one exchange to a line.
"""
