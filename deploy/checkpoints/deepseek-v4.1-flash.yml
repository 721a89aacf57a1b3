# The shape of DeepSeek-V4.1-Flash, in the terms of config.json. Only what decides a backend or a size is here.
architectures: [DeepseekV41ForCausalLM]
model_type: deepseek_v41
dtype: bfloat16
image_token_id: 129264
quantization_config:
  {quant_method: fp8, activation_scheme: dynamic, scale_fmt: ue8m0, weight_block_size: [32, 32], expert_dtype: fp4}
text_config:
  model_type: deepseek_v41_text
  tie_word_embeddings: false
  vocab_size: 129280
  max_position_embeddings: 1048576
  hidden_size: 5120
  rms_norm_eps: 1.0e-20
  hc_mult: 4
  hc_sinkhorn_iters: 20
  hc_eps: 1.0e-6
  num_hidden_layers: 40
  # Attention: a sliding window in every layer, and compressed caches that a few layers write for the rest.
  num_attention_heads: 64
  num_key_value_heads: 1
  head_dim: 512
  qk_rope_head_dim: 64
  q_lora_rank: 1280
  o_lora_rank: 1024
  o_groups: 8
  sliding_window: 128
  compress_ratios:
    [0, 0, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2,
     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0]
  kv_source_layer_ids: [2, 8, 14, 20]
  rope_theta: 10000
  compress_rope_theta: 160000
  rope_scaling: {rope_type: yarn, factor: 16, original_max_position_embeddings: 65536, beta_fast: 32, beta_slow: 1}
  index_source_layer_ids: [2, 8, 14, 20, 24, 28, 32, 36]
  index_n_heads: 32
  index_head_dim: 128
  index_topk: 512
  candidate_source_layer_id: 20
  candidate_topk_blocks: 2048
  candidate_block_size: 8
  # The experts are MXFP4, and the other linear layers MXFP8.
  n_routed_experts: 384
  n_shared_experts: 1
  num_experts_per_tok: 6
  moe_intermediate_size: 2304
  scoring_func: sqrtsoftplus
  topk_method: noaux_tc
  norm_topk_prob: true
  routed_scaling_factor: 1.5
  swiglu_limit: 10.0
  # Two tables of n-grams.
  engram_layer_ids: [1, 14]
  engram_num_embeddings: [384006168, 384016682]
  engram_max_ngram_size: 4
  engram_vocab_size: 16000000
  engram_compressed_vocab_size: 99092
  engram_n_heads: 8
  engram_head_dim: 256
  # Three DSpark layers.
  num_nextn_predict_layers: 3
  dspark_block_size: 5
  dspark_markov_rank: 256
  dspark_noise_token_id: 128799
  dspark_target_layer_ids: [37, 38, 39]
  dspark_n_routed_experts: 128
  dspark_num_experts_per_tok: 3
vision_config:
  model_type: deepseek_v41_vision
  num_hidden_layers: 32
  hidden_size: 1024
  intermediate_size: 2816
  num_attention_heads: 16
  patch_size: 14
  downsample_ratio: 3
  rope_theta: 10000
  max_image_tokens: 1024
  min_pixels: 295936
  max_wh_ratio: null
