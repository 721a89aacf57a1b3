evidence: >-
  Not run on a GPU. The flags pass SGLang's parser on the CPU. The MTP flags are those that an owner
  reports from 2 x RTX A6000; the memory fraction and the mamba strategy are from SGLang's cookbook;
  the limit of 16 requests is a cautious guess.
model: Qwen/Qwen3.6-27B
context: 262144
min_sglang: 0.5.11  # older ones start well, then answer with an empty think block and two tokens
min_sm: 80
weights_gb: 52
tensor_parallel: [1, 2, 4, 8]  # 24 query heads, 4 KV heads
args:
  served-model-name: qwen3.6-27b
  reasoning-parser: qwen3
  tool-call-parser: qwen3_coder
  # Out of memory? Lower these two, then try mamba-full-memory-ratio.
  mem-fraction-static: 0.8
  max-running-requests: 16
  mamba-radix-cache-strategy: extra_buffer
  speculative-algorithm: NEXTN
  speculative-num-steps: 3
  speculative-eagle-topk: 1
  speculative-num-draft-tokens: 4
