---
# The dashboard, a panel to an entry. RIG stands for the host that is chosen in it.
# In the place of a query, `odd` names a kind of odd answer, whose share the panel shows.
- {title: Canary, unit: bool, legend: "{{check}}", query: "sglrig_canary_ok{RIG}"}
- {title: Services up, unit: bool, legend: "{{service}}", query: 'up{job=~"sglrig-.+", RIG}'}
- title: Restarts by the canary, in an hour
  unit: short
  legend: "{{service}}"
  query: increase(sglrig_canary_restarts_total{RIG}[1h])
- title: First token, 90th percentile
  unit: s
  legend: all requests
  query: histogram_quantile(0.9, sum by (le) (rate(sglang:time_to_first_token_seconds_bucket{RIG}[5m])))
- title: Time per token, median
  unit: s
  legend: all requests
  query: histogram_quantile(0.5, sum by (le) (rate(sglang:inter_token_latency_seconds_bucket{RIG}[5m])))
- title: Tokens per second
  unit: short
  legend: "{{mode}}"
  query: sum by (mode) (rate(sglang:realtime_tokens_total{RIG}[1m]))
- {title: Requests running, unit: short, legend: "{{service}}", query: "max by (service) (sglang:num_running_reqs{RIG})"}
- {title: Requests waiting, unit: short, legend: "{{service}}", query: "max by (service) (sglang:num_queue_reqs{RIG})"}
- title: The router's responses
  unit: reqps
  legend: "{{status_code}}"
  query: sum by (status_code) (rate(smg_http_responses_total{path=~"/v1/.+", RIG}[5m]))
- title: Requests by key
  unit: reqps
  legend: "{{key}}"
  query: rate(sglrig_key_requests_total{RIG}[5m])
- title: Tokens per second by key
  unit: short
  legend: "{{key}} {{kind}}"
  query: rate(sglrig_key_tokens_total{kind=~"prompt|output", RIG}[5m])
- {title: Requests running by key, unit: short, legend: "{{key}}", query: "sglrig_key_running{RIG}"}
- {title: Empty answers, unit: percentunit, legend: share, odd: empty}
- {title: Answers cut by a limit, unit: percentunit, legend: share, odd: cut}
- {title: Answers without a thought, unit: percentunit, legend: share, odd: no-thought}
- {title: Half calls, unit: percentunit, legend: share, odd: half-call}
- {title: Repaired calls, unit: percentunit, legend: share, odd: repaired-call}
- {title: Later turns that missed the cache, unit: percentunit, legend: share, odd: cache-miss}
- {title: Abandoned requests, unit: percentunit, legend: share, odd: abandoned}
- {title: KV cache in use, unit: percentunit, legend: "{{service}}", query: "max by (service) (sglang:token_usage{RIG})"}
- title: Prefix cache hits
  unit: percentunit
  legend: "{{service}}"
  query: max by (service) (sglang:cache_hit_rate{RIG})
- title: KV transfer, 90th percentile
  unit: ms
  legend: "{{service}}"
  query: histogram_quantile(0.9, sum by (service, le) (rate(sglang:kv_transfer_latency_ms_bucket{RIG}[5m])))
- {title: Card load, unit: percentunit, legend: "{{instance}} {{gpu}}", query: "sglrig_gpu_utilization_ratio{RIG}"}
- {title: Card memory, unit: bytes, legend: "{{instance}} {{gpu}}", query: "sglrig_gpu_memory_used_bytes{RIG}"}
- {title: Card temperature, unit: celsius, legend: "{{instance}} {{gpu}}", query: "sglrig_gpu_temperature_celsius{RIG}"}
- {title: Card power, unit: watt, legend: "{{instance}} {{gpu}}", query: "sglrig_gpu_power_watts{RIG}"}
