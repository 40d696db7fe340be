"""Find the replicas of a tier, gate each of them, and report how they differ."""
