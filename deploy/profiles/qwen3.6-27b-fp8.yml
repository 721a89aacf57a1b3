extends: qwen3.6-27b
evidence: >-
  Not run on a GPU. Rehearsed on the CPU with one RTX A6000 for each role, where SGLang's own code sizes
  the pools for 8 requests. The size of the weights is an estimate. MTP is off, to leave memory for the
  caches.
model: Qwen/Qwen3.6-27B-FP8
checkpoint: qwen3.6-27b-fp8
weights_gb: 31
args:
  mem-fraction-static: 0.88
  mamba-full-memory-ratio: 0.95
  mamba-radix-cache-strategy: false
  speculative-algorithm: false
  speculative-num-steps: false
  speculative-eagle-topk: false
  speculative-num-draft-tokens: false
