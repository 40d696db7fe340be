"""A fault is a function that tampers with an exchange at one stage of its life."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from ...errors import UsageError, suggest
from ..exchange import Exchange
from ..pooling import Batch

Stage = (
    Literal["template", "admission", "model", "parser", "wire", "adapter"]
    # These stages are for embeddings and rerank, whose faults get a Batch.
    | Literal["inputs", "numbers", "results"]
)
Tamper = Callable[[Any], None]


@dataclass(frozen=True)
class Fault:
    stage: Stage
    tamper: Tamper
    needs_thinking: bool
    harmless: bool
    # If only one API shows the fault, this names it.
    api: str | None = None

    @property
    def summary(self) -> str:
        return self.tamper.__doc__ or ""


FAULTS: dict[str, Fault] = {}


def fault(
    stage: Stage, *, needs_thinking: bool = False, harmless: bool = False, api: str | None = None
) -> Callable[[Tamper], Tamper]:
    """Register a fault under its function's name, with hyphens."""

    def register(tamper: Tamper) -> Tamper:
        name = tamper.__name__.replace("_", "-")
        FAULTS[name] = Fault(stage, tamper, needs_thinking, harmless, api)
        return tamper

    return register


def apply_faults(names: Iterable[str], stage: Stage, exchange: Exchange | Batch) -> None:
    for active in map(FAULTS.__getitem__, names):
        if isinstance(exchange, Exchange) and stage == "template" and active.needs_thinking:
            exchange.thinks = exchange.switch is not False
        if active.stage == stage and active.api in (None, exchange.api):
            active.tamper(exchange)


def require_known(names: Iterable[str]) -> None:
    for name in names:
        if name not in FAULTS:
            raise UsageError(f"no fault is named {name!r}; {suggest(name, FAULTS)}")
