probes: [nvfp4_draft, cpu_prefill, stop_strings, thinking_budget]
