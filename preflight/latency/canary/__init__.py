"""Compare a canary's latency with a control's: live, from record files, or from Prometheus."""
