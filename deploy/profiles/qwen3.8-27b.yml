extends: qwen3.6-27b
evidence: >-
  Not run on a GPU. Rehearsed on the CPU for 2 x RTX A6000. The parsers, the chunks and the MTP flags are
  from SGLang's cookbook for this model. It has the shape of Qwen3.6-27B, and so takes that profile's pools.
model: Qwen/Qwen3.8-27B
efforts: [low, medium, xhigh]
min_sglang: 0.5.22
args:
  served-model-name: qwen3.8-27b
  chunked-prefill-size: 2048
candidates:
  chunks of 2k: false
  chunks of 4k: {args: {chunked-prefill-size: 4096}}
