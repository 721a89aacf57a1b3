extends: deepseek-v4-flash
evidence: >-
  Not run on a GPU. Rehearsed on the CPU for RTX PRO 6000. No verified sm_120 recipe is known for
  this checkpoint: flashinfer_cutlass is an inference, because SGLang's own choice for it
  (flashinfer_trtllm_routed) runs on SM100 only.
model: nvidia/DeepSeek-V4-Flash-NVFP4
checkpoint: deepseek-v4-flash-nvfp4
min_sm: 100
weights_gb: 168  # an estimate: NVFP4 has twice as many scales as the original's MXFP4
args:
  moe-runner-backend: flashinfer_cutlass
