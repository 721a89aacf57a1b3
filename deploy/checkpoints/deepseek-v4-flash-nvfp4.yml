# The routed experts are NVFP4, but for those of the MTP layer.
extends: deepseek-v4-flash
quantization_config:
  quant_method: fp8
  activation_scheme: dynamic
  scale_fmt: ue8m0
  weight_block_size: [128, 128]
  quant_algo: MIXED_PRECISION
  moe_quant_algo: NVFP4
  group_size: 16
  ignore: ["*.attn.*", "*.ffn.shared_experts.*", head, "mtp.*"]
