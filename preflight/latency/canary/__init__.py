"""A canary's latency against a control's: live, from record files, or from Prometheus."""
