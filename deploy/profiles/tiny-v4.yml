evidence: >-
  Run on the CPU. This is DeepSeek-V4's architecture with small random weights, in SGLang's own model,
  attention backend, FP8 pools and scheduler. PyTorch twins stand in for its CUDA modules.
model: tiny-v4-weights  # a folder in the CPU runtime
trained: false
thinks: false
calls_tools: false
context: 4096
own_encoder: true
sparse_mla: true
min_sglang: 0.5.22
weights_gb: 0.1
tensor_parallel: [1]
args:
  served-model-name: tiny-v4
  attention-backend: dsv4
  max-total-tokens: 32768
  swa-full-tokens-ratio: 0.5
  max-running-requests: 8
  chunked-prefill-size: 256  # a step in Triton's interpreter takes a minute at this size
  warmups: false  # the interpreter compiles nothing
env:
  SGLRIG_TWINS: 1
  TRITON_INTERPRET: 1
  TORCHDYNAMO_DISABLE: 1
  HF_HUB_OFFLINE: 1
