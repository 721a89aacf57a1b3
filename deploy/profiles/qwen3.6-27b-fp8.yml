extends: qwen3.6-27b
evidence: >-
  Not run on a GPU. The flags pass SGLang's parser on the CPU. FP8 weights with one 48 GB card for
  each role are plausible and unproven, and their size is an estimate. MTP is off, to leave memory
  for the caches.
model: Qwen/Qwen3.6-27B-FP8
weights_gb: 31
args:
  mem-fraction-static: 0.85
  mamba-radix-cache-strategy: false
  speculative-algorithm: false
  speculative-num-steps: false
  speculative-eagle-topk: false
  speculative-num-draft-tokens: false
