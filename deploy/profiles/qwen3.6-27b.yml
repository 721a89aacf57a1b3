evidence: >-
  Not run on a GPU. Rehearsed on the CPU for 2 x RTX A6000, where SGLang's own code sizes the pools for
  8 requests. The MTP flags are those that an owner reports from those cards, and the mamba strategy is
  from SGLang's cookbook.
model: Qwen/Qwen3.6-27B
checkpoint: qwen3.6-27b
context: 262144
min_sglang: 0.5.11  # older ones start well, then answer with an empty think block and two tokens
min_sm: 80
weights_gb: 55.6
tensor_parallel: [1, 2, 4, 8]  # 24 query heads, 4 KV heads
args:
  served-model-name: qwen3.6-27b
  reasoning-parser: qwen3
  tool-call-parser: qwen3_coder
  # On each of two cards, a request's recurrent states cost as much as 19,000 tokens of KV cache.
  # The ratio divides the memory between the two, and `plan --resolve` shows what then fits.
  mem-fraction-static: 0.85
  max-running-requests: 8
  mamba-full-memory-ratio: 1.2
  # A next turn can use only the last two states. Older ones would push out those of a waiting conversation.
  mamba-max-states-per-path: 2
  mamba-radix-cache-strategy: extra_buffer
  speculative-algorithm: NEXTN
  speculative-num-steps: 3
  speculative-eagle-topk: 1
  speculative-num-draft-tokens: 4
candidates:  # for `sglrig optimize`, the likeliest gains first
  two workers: {layout: [both, both]}
  prefix cache in RAM: {args: {enable-hierarchical-cache: true, hicache-write-policy: write_back}}
  one worker: {layout: [both]}
  longer drafts:
    args:
      speculative-algorithm: NEXTN
      speculative-num-steps: 5
      speculative-eagle-topk: 1
      speculative-num-draft-tokens: 6
  shorter drafts:
    args:
      speculative-algorithm: NEXTN
      speculative-num-steps: 2
      speculative-eagle-topk: 1
      speculative-num-draft-tokens: 3
  no speculation:
    args:
      speculative-algorithm: false
      speculative-num-steps: false
      speculative-eagle-topk: false
      speculative-num-draft-tokens: false
  FP8 KV cache: {args: {kv-cache-dtype: fp8_e5m2}}
  Triton attention: {args: {attention-backend: triton}}
  # Without a prefix cache on decode, each turn sends its whole KV cache again.
  prefix cache on decode: {layout: [prefill, decode], args: {disaggregation-decode-enable-radix-cache: true}}
  NIXL transfer: {args: {disaggregation-transfer-backend: nixl}}
  prefill and decode: {layout: [prefill, decode]}
  chunks of 8k: {args: {chunked-prefill-size: 8192}}
  chunks of 2k: {args: {chunked-prefill-size: 2048}}
  more KV memory: {args: {mem-fraction-static: 0.9}}
