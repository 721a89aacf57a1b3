---
groups:
  - name: sglrig
    rules:
      # A deploy or a restart is under way. The exporter may be among what it restarts, so its last word stands.
      - record: sglrig:planned
        expr: last_over_time(sglrig_changing[10m]) == 1
      - alert: SglrigServiceDown
        expr: up{job=~"sglrig-.+"} == 0 unless on (rig) sglrig_stopped == 1 unless on (rig) sglrig:planned
        for: 3m  # longer than a restart with warm caches
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.rig }} is down"
      - alert: SglrigWorkerFrozen
        expr: sglrig_worker_frozen == 1 unless on (rig) sglrig:planned
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.rig }} is frozen"
      - alert: SglrigCanaryFailing
        expr: sglrig_canary_ok{check="answer"} == 0 unless on (rig) sglrig:planned
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "a request through the router of {{ $labels.rig }} fails"
      - alert: SglrigCanarySilent
        expr: time() - sglrig_canary_timestamp_seconds > 300 unless on (rig) sglrig:planned
        labels: {severity: warning}
        annotations:
          summary: "the canary of {{ $labels.rig }} has stopped"
      - alert: SglrigThinkingOrToolCallsBroken
        expr: sglrig_canary_ok{check=~"thinking|tool_call"} == 0 unless on (rig) sglrig:planned
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.rig }} answers, and fails the {{ $labels.check }} check: run sglrig verify"
      - alert: SglrigKvCacheFull
        expr: max by (rig, service) (sglang:token_usage{job="sglrig-workers"}) > 0.95
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "the KV cache of {{ $labels.service }} on {{ $labels.rig }} is full"
      # SGLang publishes the counter only from the first failure, which increase() therefore misses.
      - alert: SglrigTransferFailing
        expr: >-
          count by (rig, service) (
            (increase(sglang:num_transfer_failed_reqs_total{job="sglrig-workers"}[10m]) > 0
             or (sglang:num_transfer_failed_reqs_total{job="sglrig-workers"} > 0
                 unless sglang:num_transfer_failed_reqs_total offset 10m))
            unless on (rig) max_over_time(sglrig:planned[11m])
            or (sglrig_transfer_hung == 1 unless on (rig) sglrig:planned)
          )
        labels: {severity: warning}
        annotations:
          summary: "KV transfers of {{ $labels.service }} on {{ $labels.rig }} fail or hang"
      - alert: SglrigSlowFirstTokens
        expr: >-
          histogram_quantile(0.9,
            sum by (rig, le) (rate(sglang:time_to_first_token_seconds_bucket{job="sglrig-workers"}[5m]))
          ) > 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "a tenth of the requests to {{ $labels.rig }} wait over 20 s for their first token"
      # The canary tells the owner by the same limits.
      - alert: SglrigOddAnswers
        expr: >-
          increase(sglrig_odd_answers_total[15m]) / ignoring (kind) group_left increase(sglrig_answers_total[15m])
          > 0.1
          and increase(sglrig_odd_answers_total[15m]) >= 5
          unless
          increase(sglrig_odd_answers_total[15m]) / ignoring (kind) group_left increase(sglrig_answers_total[15m])
          <= 3 * increase(sglrig_odd_answers_total[1d] offset 15m)
          / ignoring (kind) group_left increase(sglrig_answers_total[1d] offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "more answers of {{ $labels.rig }} than usual are {{ $labels.kind }}: run sglrig requests --odd"
      - alert: SglrigCardsUnreadable
        expr: sglrig_gpu_readable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "NVML cannot read the cards of {{ $labels.rig }}"
