"""`python BUNDLE MODULE ARGUMENTS...` runs one module's `main`."""

import importlib
import sys

sys.exit(importlib.import_module(f"sglrig_onhost.{sys.argv[1]}").main(*sys.argv[2:]))
