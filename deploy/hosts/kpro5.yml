# Qwen3.6-27B on 2 x RTX A6000.
ssh: ct129  # kpro5 itself is the Proxmox hypervisor; SGLang runs in its container 129
card: rtx-a6000
profile: qwen3.6-27b
# model: /models/Qwen3.6-27B  # weights already on the host; without this, they come from the hub
sglang: 0.5.23
args:
  context-length: 163840  # what the KV cache holds on these cards, of the model's 262,144
workers:
  # The BF16 weights need both cards. With profile: qwen3.6-27b-fp8, remove context-length and use:
  #   - {role: prefill, gpus: [0]}
  #   - {role: decode, gpus: [1]}
  - {role: both, gpus: [0, 1]}
router: {port: 30000}
# replaces: [sglang.service]  # deploy names each unit that is in its way
