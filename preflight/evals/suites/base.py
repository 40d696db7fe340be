"""The types that make up a suite."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...evidence.document import Finding
from ...evidence.evals import EvalSample, SuiteKind
from ...wire.untrusted import Json
from ..samples import Openings

# With 5% of answers unstable, about this many show that a drop is within 5 points.
_STORED_SAMPLES = 300


@dataclass(frozen=True)
class Draw:
    """Everything that a suite's samples may depend on."""

    seed: str
    level: int
    openings: Openings


@dataclass(frozen=True)
class Suite:
    name: str
    kind: SuiteKind
    # This writes the samples at the given indexes.
    write: Callable[[Draw, range], list[EvalSample]]
    # This is the default number of samples.
    samples: int
    # A generated suite has levels of difficulty, from 1, and no last sample.
    levels: int = 0
    # After `write`, these say what was left out of a log.
    findings: list[Finding] = field(default_factory=list)


class Question(NamedTuple):
    request: Json
    expect: Json
    expected: str
    answer_tokens: int
    opening: str | None = None


Ask = Callable[[Draw, int, random.Random], Question]


def generated(name: str, levels: int) -> Callable[[Ask], Suite]:
    """Make a suite from `ask(draw, index, rng)`. Each question gets its own `rng`."""

    def declare(ask: Ask) -> Suite:
        def one(draw: Draw, index: int) -> EvalSample:
            question = ask(draw, index, random.Random(f"{draw.seed}:{name}:{draw.level}:{index}"))
            return EvalSample(suite=name, id=str(index), **question._asdict())

        def write(draw: Draw, places: range) -> list[EvalSample]:
            return [one(draw, index) for index in places]

        return Suite(name, "generated", write, _STORED_SAMPLES, levels)

    return declare
