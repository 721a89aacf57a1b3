ssh: sandbox
card: cpu
profile: demo
stand_in: true
workers:
  - {role: prefill}
  - {role: both, profile: demo, args: {served-model-name: second}}
  - {role: decode}
args: {max-running-requests: 8}
env: {MINE: "a $value"}
router: {port: 31500, expose: 127.0.0.1}
base_port: 26000
