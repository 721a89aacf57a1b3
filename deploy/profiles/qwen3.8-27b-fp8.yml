extends: qwen3.8-27b
evidence: >-
  Not run on a GPU. Rehearsed on the CPU for 2 x RTX A6000. The flags are from SGLang's cookbook, and
  noonghunna/club-3090 reports this checkpoint with MTP on 2 x RTX 3090. The size of the weights is an estimate.
model: Qwen/Qwen3.8-27B-FP8
checkpoint: qwen3.6-27b-fp8
weights_gb: 31
