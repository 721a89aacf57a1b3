"""Those of SGLang's metrics that the dashboard and the canary read."""

from prometheus_client import Counter, Gauge, Histogram

FIRST_TOKEN = Histogram("sglang:time_to_first_token_seconds", "From the request to its first step")
BETWEEN_TOKENS = Histogram("sglang:inter_token_latency_seconds", "The length of a step")
TOKENS = Counter("sglang:realtime_tokens", "Characters read and written", ["mode"])
RUNNING = Gauge("sglang:num_running_reqs", "Requests that have a slot")
WAITING = Gauge("sglang:num_queue_reqs", "Requests that wait for one")
USAGE = Gauge("sglang:token_usage", "The share of the slots that is taken")
CACHE_HITS = Gauge("sglang:cache_hit_rate", "Nothing is cached here")
TRANSFER = Histogram("sglang:kv_transfer_latency_ms", "Sending a prompt", buckets=[1, 10, 100, 1000, 10000])
FAILED_TRANSFERS = Counter("sglang:num_transfer_failed_reqs", "Prompts that never arrived")
