"""The GPU ledger, and nvidia-smi."""
