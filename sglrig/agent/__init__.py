"""All that runs on a host. It imports nothing else of sglrig.

What the controller calls, and the automatic rollback, run on the host's own Python, 3.10 or newer, with the
standard library alone. The router, the exporter and the rehearsal run in a runtime.
"""
