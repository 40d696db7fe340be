"""The check API, discovery, the runner, and the scan of every reply."""
