"""Prompts of a known size, load, request records, statistics, canary and capacity."""
