evidence: >-
  Not run on a GPU. Rehearsed on the CPU for RTX PRO 6000. The flags are the line that SGLang's cookbook
  marks as verified on two of those cards, with a context that the indexer's logits have room for.
model: deepseek-ai/DeepSeek-V4-Flash
checkpoint: deepseek-v4-flash
efforts: [high, max]  # only max has a prompt of its own
context: 1048576
own_encoder: true
sparse_mla: true
min_sglang: 0.5.14
min_sm: 80
weights_gb: 160
tensor_parallel: [1, 2, 4, 8]  # 64 heads, in 8 output groups
args:
  served-model-name: deepseek-v4-flash
  reasoning-parser: deepseek-v4
  tool-call-parser: deepseekv4
  moe-runner-backend: flashinfer_mxfp4
  mem-fraction-static: 0.92
  cuda-graph-max-bs-decode: 32  # and so 32 requests at once
  # On sm_120 the indexer's logits take chunk x context bytes outside the KV pool: here, 2 GiB.
  chunked-prefill-size: 8192
  context-length: 262144
candidates:  # for `sglrig optimize`, the likeliest gains first
  speculation:
    args:
      speculative-algorithm: EAGLE
      speculative-num-steps: 3
      speculative-eagle-topk: 1
      speculative-num-draft-tokens: 4
  # With prefill and decode, each turn sends its whole KV cache again. So these layouts come before those.
  two workers: {layout: [both, both]}
  # On two cards, the weights leave room for a KV cache only at a high fraction.
  four workers: {layout: [both, both, both, both], args: {mem-fraction-static: 0.92}}
  NIXL transfer: {args: {disaggregation-transfer-backend: nixl}}
  PCIe all-reduce: {env: {SGLANG_ENABLE_PCIE_IPC_ALLREDUCE: 1}}
  DeepGEMM hyper-connections: {env: {SGLANG_OPT_DEEPGEMM_HC_PRENORM: 1}}
  DeepGEMM output projection: {env: {SGLANG_OPT_FP8_WO_A_GEMM: 1}}
  DeepGEMM indexer: {env: {SGLANG_FP8_PAGED_MQA_LOGITS_TORCH: 0, SGLANG_OPT_USE_TILELANG_INDEXER: 0}}
  FlashInfer tuned for prefill: {env: {SGLANG_FLASHINFER_AUTOTUNE_EXTEND: 1}}
  one worker: {layout: [both]}
  64 requests at once: {args: {cuda-graph-max-bs-decode: 64}}
  Marlin MoE: {args: {moe-runner-backend: marlin}}
  stock attention kernels: {kernels: stock}
  chunks of 4k: {args: {chunked-prefill-size: 4096}}
  chunks of 16k: {args: {chunked-prefill-size: 16384}}
  more KV memory: {args: {mem-fraction-static: 0.92}}
  prefill and decode: {layout: [prefill, decode]}
  two of prefill and of decode: {layout: [prefill, prefill, decode, decode], args: {mem-fraction-static: 0.92}}
on_ampere:
  evidence: >-
    Not run on a GPU, so its speed is unknown. SGLang has no DeepSeek-V4 for this card: sglrig's kernels and
    Marlin serve it. A tiny V4 has taken that route on the CPU, and its kernels compile for sm_80 and sm_86.
  min_sglang: 0.5.22
  args:
    moe-runner-backend: marlin
    # A 48 GB card has less room beside the pools, for the logits and for Marlin's activations.
    mem-fraction-static: 0.85
    chunked-prefill-size: 4096
  candidates:
    PCIe all-reduce: false  # these are for sm_120, or are the default here
    DeepGEMM hyper-connections: false
    DeepGEMM output projection: false
    DeepGEMM indexer: false
    FlashInfer tuned for prefill: false
    Marlin MoE: false
    stock attention kernels: false
    chunks of 4k: false
    chunks of 8k: {args: {chunked-prefill-size: 8192}}
