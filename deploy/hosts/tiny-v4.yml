# A tiny DeepSeek-V4 on sglrig's kernels, as prefill and decode on this machine's CPU.
ssh: local
card: cpu
profile: tiny-v4
sglang: 0.5.23
workers:
  - role: prefill
  - role: decode
router: {port: 30000}
