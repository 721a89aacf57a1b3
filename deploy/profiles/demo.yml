evidence: >-
  Run on the CPU with scripted weights, in real SGLang: its DeepSeek-V4 encoder and parsers,
  its KV transfer, and the router.
model: scripted-weights  # a folder in the CPU runtime
scripted: true
efforts: [low, high, max]
context: 65536
own_encoder: true
min_sglang: 0.5.22
weights_gb: 0
tensor_parallel: [1]
args:
  served-model-name: demo
  load-format: dummy
  reasoning-parser: deepseek-v4
  tool-call-parser: deepseekv4
  max-total-tokens: 131072  # a token is a byte here
  max-running-requests: 64
env:
  SGLANG_EXTERNAL_MODEL_PACKAGE: sglrig_scripted.models
  HF_HUB_OFFLINE: 1
  TORCHDYNAMO_DISABLE: 1  # compiling the penalties would add half a minute to each start
