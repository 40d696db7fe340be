"""Verification, the promotion steps, tenants and the GPU ledger."""
