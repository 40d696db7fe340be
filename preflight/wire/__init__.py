"""HTTP, SSE, reply assembly, timing, engine discovery and token counts."""
