"""`bench --workload agent`: sessions that grow turn by turn, as those of a coding agent do."""
