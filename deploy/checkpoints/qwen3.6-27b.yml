# The shape of Qwen3.6-27B and Qwen3.8-27B, in config.json's terms. Only what decides a backend or a size is here.
architectures: [Qwen3_5ForConditionalGeneration]
model_type: qwen3_5
tie_word_embeddings: false
text_config:
  model_type: qwen3_5_text
  dtype: bfloat16
  vocab_size: 248320
  max_position_embeddings: 262144
  hidden_size: 5120
  intermediate_size: 17408
  num_hidden_layers: 64
  mtp_num_hidden_layers: 1
  # Every fourth layer has full attention, and so a KV cache.
  full_attention_interval: 4
  num_attention_heads: 24
  num_key_value_heads: 4
  head_dim: 256
  attn_output_gate: true
  rope_parameters:
    {rope_type: default, rope_theta: 10000000, partial_rotary_factor: 0.25, mrope_section: [11, 11, 10]}
  # The others keep a recurrent state for each request.
  linear_num_key_heads: 16
  linear_num_value_heads: 48
  linear_key_head_dim: 128
  linear_value_head_dim: 128
  linear_conv_kernel_dim: 4
  mamba_ssm_dtype: float32
vision_config:
  model_type: qwen3_5
  depth: 27
  hidden_size: 1152
  intermediate_size: 4304
  num_heads: 16
  out_hidden_size: 5120
  deepstack_visual_indexes: []
