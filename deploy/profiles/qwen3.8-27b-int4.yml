extends: qwen3.8-27b
evidence: >-
  Not run on a GPU. Rehearsed on the CPU for 2 x RTX A6000. The flags are from SGLang's cookbook. The checkpoint
  is a third party's: noonghunna/club-3090 reports it with MTP on 2 x RTX 3090, and its MTP head is quantised too.
model: Frozenlock/Qwen3.8-27B-int4-AutoRound
checkpoint: qwen3.8-27b-int4
weights_gb: 19
