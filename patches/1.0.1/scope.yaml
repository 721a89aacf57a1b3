probes: [nvfp4_draft, stop_strings, thinking_budget]
