"""The nightly run: baselines, what changed since, and pruning."""
