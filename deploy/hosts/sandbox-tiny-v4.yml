# The tiny DeepSeek-V4, deployed to the sandbox host. It takes the place of the host `sandbox` there.
ssh: sandbox
card: cpu
profile: tiny-v4
sglang: 0.5.23
workers:
  - role: prefill
  - role: decode
router: {port: 31000}
base_port: 22000
