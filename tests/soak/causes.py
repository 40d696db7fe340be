"""For each fault of churn, the code that a soak must give, and words that its cause must have."""

CAUSES = {
    "cancel-corrupts-bystanders": ("answers-corrupted", "after a cancel on the same prefix"),
    "one-block-prefix": ("answers-corrupted", "shared prefix of exactly 64 tokens"),
    "adapters-cross": ("reply-garbled", "adapters alternate"),
    "preemption-corrupts": ("reply-garbled", "preempting|overfilled the KV pool"),
    "mixed-prefills-corrupt": ("answers-corrupted", "prefills of mixed lengths"),
    "stale-cache-restore": ("cross-request-leak", "prefix that was evicted"),
    "long-answer-degrades": ("reply-garbled", "answer of over 4,096 tokens"),
}
