"""Renderers. Each shows evidence, and decides nothing."""
