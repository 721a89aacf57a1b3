# The demo's stack, with a small real model.
ssh: local
card: cpu
profile: smollm2
sglang: 0.5.23
workers:
  - role: prefill
  - role: decode
router: {port: 30000}
