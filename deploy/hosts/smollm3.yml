# A real model that thinks and calls tools, on this machine's CPU. It takes 9 GiB of memory.
ssh: local
card: cpu
profile: smollm3
sglang: 0.5.23
workers:
  - role: both
router: {port: 30000}
