# Which layers stay in BF16 is an inference from other AutoRound checkpoints of this shape.
extends: qwen3.6-27b
quantization_config:
  quant_method: auto-round
  packing_format: "auto_round:auto_gptq"
  bits: 4
  group_size: 128
  sym: true
  block_name_to_quantize: [model.language_model.layers, mtp.layers]
  extra_config:
    .*linear_attn.in_proj_(a|b|ba): {bits: 16}
