"""A soak: a seeded trace of churn, played on a serve and judged against a quiet control."""
