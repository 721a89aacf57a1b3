extends: deepseek-v4-flash
evidence: >-
  Not run on a GPU. The flags pass SGLang's parser on the CPU. No verified sm_120 recipe is known for
  this checkpoint: flashinfer_cutlass is an inference, because SGLang's own choice for it
  (flashinfer_trtllm_routed) runs on SM100 only.
model: nvidia/DeepSeek-V4-Flash-NVFP4
min_sm: 100
args:
  moe-runner-backend: flashinfer_cutlass
