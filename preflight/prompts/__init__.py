"""Planted values, filler, and prompts of a known size."""
