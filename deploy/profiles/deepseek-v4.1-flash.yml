evidence: >-
  Not run on a GPU. Rehearsed on the CPU for 4 x RTX PRO 6000. SGLang's cookbook has no line for that card, so
  the flags are from a public report of it, ormandj/sglang-deepseek-v41-flash-sm120, which used a patched
  image. Stock kernels serve it.
model: deepseek-ai/DeepSeek-V4.1-Flash
checkpoint: deepseek-v4.1-flash
efforts: [low, high, max]
context: 1048576
own_encoder: true
min_sglang: 1.0.1  # on sm_120, older ones have no kernel for its candidate indexer
min_sm: 120  # the cookbook has other flags for Hopper and for sm_100
weights_gb: 510
weights_in_ram_gb: 203  # the Engram tables
tensor_parallel: [4, 8]
args:
  served-model-name: deepseek-v4.1-flash
  reasoning-parser: deepseek-v41
  tool-call-parser: deepseekv41
  ep-size: 2
  engram-config: {placement: cpu}
  kv-cache-dtype: fp8_e4m3
  fp8-gemm-backend: flashinfer_cutlass
  disable-custom-all-reduce: true
  speculative-algorithm: DSPARK
  speculative-dspark-block-size: 5
  mem-fraction-static: 0.88
  cuda-graph-max-bs-decode: 16  # and so 16 requests at once
  chunked-prefill-size: 8192
  context-length: 262144  # the report needed a patch to the indexer for longer prompts
candidates:  # for `sglrig optimize`, the likeliest gains first
  PCIe all-reduce: {env: {SGLANG_ENABLE_PCIE_IPC_ALLREDUCE: 1}}
  two workers: {layout: [both, both]}
  32 requests at once: {args: {cuda-graph-max-bs-decode: 32}}
  no speculation: {args: {speculative-algorithm: false}}
  chunks of 4k: {args: {chunked-prefill-size: 4096}}
