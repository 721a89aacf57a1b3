# Three DSpark layers take the place of the MTP layer.
extends: deepseek-v4-flash
dspark_block_size: 5
dspark_markov_rank: 256
dspark_noise_token_id: 128799
dspark_target_layer_ids: [40, 41, 42]
compress_ratios:
  [0, 0, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4,
   128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 0, 0, 0]
