evidence: Run on the CPU, with the real weights. The model thinks and calls tools.
model: HuggingFaceTB/SmolLM3-3B
keeps_reasoning: false
keeps_calls: false
context: 65536
min_sglang: 0.5.23
weights_gb: 6.2
tensor_parallel: [1, 2, 4]  # 16 query heads, 4 KV heads
args:
  served-model-name: smollm3
  reasoning-parser: qwen3
  tool-call-parser: hermes
  max-total-tokens: 61440  # an agent's prompt and its output. A token takes 72 KiB, once it is used
  max-running-requests: 8
env:
  OMP_NUM_THREADS: 2
