# Prefill, decode and the router on this machine's CPU, with scripted weights.
ssh: local
card: cpu
profile: demo
sglang: 0.5.23
workers:
  - role: prefill
  - role: decode
router: {port: 30000}
