"""Latency and throughput, measured by SGLang's own bench_serving."""
