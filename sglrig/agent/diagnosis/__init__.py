"""Names the cause of a worker's failure from its log, for a deploy, for `diagnose` and for the canary."""
