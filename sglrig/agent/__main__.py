"""`python BUNDLE MODULE ARGUMENTS...` runs the `main` of one of the agent's modules."""

import importlib
import sys

sys.exit(importlib.import_module(f"sglrig.agent.{sys.argv[1]}").main(*sys.argv[2:]))
