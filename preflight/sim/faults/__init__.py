"""Named faults, and harmless differences between engines, that the simulator can show."""

from . import (
    apis,
    churn,
    context,
    differences,
    forms,
    images,
    reasoning,
    retrieval,
    text,
    tools,
    transport,
)
from .registry import FAULTS, Stage, apply_faults, require_known

__all__ = [
    "FAULTS",
    "Stage",
    "apis",
    "apply_faults",
    "churn",
    "context",
    "differences",
    "forms",
    "images",
    "reasoning",
    "require_known",
    "retrieval",
    "text",
    "tools",
    "transport",
]
