"""Load, request records, statistics and the canary."""
