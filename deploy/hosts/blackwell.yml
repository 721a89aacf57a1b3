# DeepSeek-V4-Flash NVFP4 on 8 x RTX PRO 6000.
ssh: blackwell
card: rtx-pro-6000
profile: deepseek-v4-flash-nvfp4
# model: /models/DeepSeek-V4-Flash-NVFP4  # weights already on the host; without this, they come from the hub
sglang: 0.5.23
args:
  mem-fraction-static: 0.85  # four cards hold millions of KV tokens anyway, so long prompts get the room
env:  # for cards joined by PCIe alone
  NCCL_P2P_LEVEL: SYS
  NCCL_IB_DISABLE: 1
  NCCL_MIN_NCHANNELS: 8
workers:
  - {role: prefill, gpus: [0, 1, 2, 3]}
  - {role: decode, gpus: [4, 5, 6, 7]}
router: {port: 30001}
# replaces: [sglang-prefill.service, sglang-decode.service]  # deploy names each unit that is in its way
