evidence: Run on the CPU, with the real weights. The model neither thinks nor calls tools.
model: HuggingFaceTB/SmolLM2-135M-Instruct
thinks: false
calls_tools: false
min_sglang: 0.5.23
weights_gb: 0.3
tensor_parallel: [1, 3]  # 9 query heads, 3 KV heads
args:
  served-model-name: smollm2
  max-total-tokens: 8192
candidates:  # for `sglrig optimize`
  one worker: {layout: [both]}
  two threads: {env: {OMP_NUM_THREADS: 2}}
  float32: {args: {dtype: float32}}
  FlashInfer attention: {args: {attention-backend: flashinfer}}  # it needs a card, so it shows a rejection
  no prefix cache: {args: {disable-radix-cache: true}}
