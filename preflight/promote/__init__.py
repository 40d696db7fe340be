"""Verification, the steps of a promotion, the journal and tenants."""
