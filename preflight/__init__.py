"""The public API: what a check or a script may import.

Names load on first use, so that `preflight --help` pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .config.cases import Case
    from .config.tier import Tier
    from .errors import UsageError
    from .evidence.run import Run
    from .gate.check import check
    from .gate.latency import measure_latency
    from .gate.script import run_gate
    from .gate.serve import Serve
    from .prompts.sizer import Sized
    from .routers.proof import prove_route
    from .wire.reply import Reply, ToolCall

_HOMES = {
    "Case": "config.cases",
    "Reply": "wire.reply",
    "Run": "evidence.run",
    "Serve": "gate.serve",
    "Sized": "prompts.sizer",
    "Tier": "config.tier",
    "ToolCall": "wire.reply",
    "UsageError": "errors",
    "check": "gate.check",
    "measure_latency": "gate.latency",
    "prove_route": "routers.proof",
    "run_gate": "gate.script",
}

__all__ = [
    "Case",
    "Reply",
    "Run",
    "Serve",
    "Sized",
    "Tier",
    "ToolCall",
    "UsageError",
    "check",
    "measure_latency",
    "prove_route",
    "run_gate",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'preflight' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
