# The shape of DeepSeek-V4-Flash, in the terms of config.json. Only what decides a backend or a size is here.
architectures: [DeepseekV4ForCausalLM]
model_type: deepseek_v4
dtype: bfloat16
tie_word_embeddings: false
vocab_size: 129280
max_position_embeddings: 1048576
hidden_size: 4096
hidden_act: silu
rms_norm_eps: 1.0e-6
hc_mult: 4
hc_sinkhorn_iters: 20
hc_eps: 1.0e-6
num_hidden_layers: 43
num_nextn_predict_layers: 1
# Attention: a sliding window in every layer, and a compressed cache by these ratios. The last is the draft's.
num_attention_heads: 64
num_key_value_heads: 1
head_dim: 512
qk_rope_head_dim: 64
q_lora_rank: 1024
o_lora_rank: 1024
o_groups: 8
sliding_window: 128
compress_ratios:
  [0, 0, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4,
   128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 0]
rope_theta: 10000
compress_rope_theta: 160000
rope_scaling: {type: yarn, factor: 16, original_max_position_embeddings: 65536, beta_fast: 32, beta_slow: 1}
index_n_heads: 64
index_head_dim: 128
index_topk: 512
# The experts are MXFP4, and the other linear layers FP8.
n_routed_experts: 256
n_shared_experts: 1
num_experts_per_tok: 6
moe_intermediate_size: 2048
num_hash_layers: 3
scoring_func: sqrtsoftplus
topk_method: noaux_tc
norm_topk_prob: true
routed_scaling_factor: 1.5
swiglu_limit: 10.0
expert_dtype: fp4
quantization_config:
  {quant_method: fp8, activation_scheme: dynamic, scale_fmt: ue8m0, weight_block_size: [128, 128]}
