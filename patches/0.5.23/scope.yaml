probes: [cpu_prefill]
