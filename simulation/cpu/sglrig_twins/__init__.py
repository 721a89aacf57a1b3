"""An SGLang plugin that lets DeepSeek-V4 run on a CPU, on the branch that it takes on sm_120 or Ampere.

Each CUDA module on that branch gets a twin in PyTorch. The model, the attention backend, the pools and the
scheduler stay SGLang's, and Triton kernels run in Triton's interpreter.
"""

import os

SWITCH = "SGLRIG_TWINS"


def register() -> None:
    if os.environ.get(SWITCH) == "1":
        from sglrig_twins.installation import install

        install()
