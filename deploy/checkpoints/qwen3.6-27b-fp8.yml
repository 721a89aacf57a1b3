# Which layers stay in BF16 is an inference from Qwen's other FP8 checkpoints.
extends: qwen3.6-27b
quantization_config:
  quant_method: fp8
  activation_scheme: dynamic
  weight_block_size: [128, 128]
  modules_to_not_convert: [lm_head, visual, conv1d, in_proj_a, in_proj_b, in_proj_ba]
