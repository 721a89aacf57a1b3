# The demo's plan, deployed over SSH to a throw-away systemd host on this machine.
ssh: sandbox
card: cpu
profile: demo
sglang: 0.5.23
workers:
  - role: prefill
  - role: decode
router: {port: 31000}
base_port: 22000  # the sandbox shares this machine's ports, so it keeps clear of the demo's
