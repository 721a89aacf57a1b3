extends: deepseek-v4-flash
evidence: >-
  Not run on a GPU. Rehearsed on the CPU for RTX PRO 6000. The flags add to the cookbook's line those
  of a public report from 2 x RTX PRO 6000, which used DSpark on a patched image, as one worker.
model: deepseek-ai/DeepSeek-V4-Flash-0731
checkpoint: deepseek-v4-flash-0731
efforts: [low, high, max]
min_sglang: 0.5.22  # tells this checkpoint's effort prompts from the original's
weights_gb: 167  # an estimate: two more draft layers than the original
args:
  speculative-algorithm: DSPARK
  kv-cache-dtype: fp8_e4m3
  disable-custom-all-reduce: true
candidates:
  speculation: false  # that one is MTP, and this checkpoint drafts with DSpark
  no speculation: {args: {speculative-algorithm: false}}
on_ampere:
  evidence: >-
    Not run on a GPU, so its speed is unknown. It takes the Ampere route of deepseek-v4-flash. The kernels of
    its DSpark draft compile for sm_86, and have not run on that route even on the CPU.
