"""Watch tiers for months: probe their replicas, keep a verdict, and serve it."""
