"""One side of a comparison, reduced to what pairing needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from ..evidence.evals import Answer, Eval, EvalSample, Side, SuiteResult
from ..wire.request import Request, Turn
from ..wire.untrusted import Json, excerpt
from .grading import regraded
from .outcomes import Outcome, words_in
from .samples import measures_drift, question_of
from .stored import StoredEval


class Row(Struct, frozen=True, gc=False):
    """One sample, in excerpts. It is untracked, so 100,000 cause no garbage collections."""

    question: str
    # This is None until the sample is answered.
    score: float | None = None
    # This is the share of its answers that were errors.
    errors: float = 0
    asked: str = ""
    expected: str = ""
    said: str = ""
    # Where nothing is expected, these stand for the score: one for each pass.
    outcomes: tuple[Outcome, ...] = ()
    refused: bool = False
    # The rules found these in its answers, by code. It is None if they were not applied.
    faults: dict[str, str] | None = None
    streamed: bool = False
    # A finding names the sample's kind with this: text, calls or a response format.
    form: str = ""
    error_codes: tuple[str, ...] = ()


Rows = Mapping[str, Row]


@dataclass
class Scores:
    side: Side
    suites: dict[str, SuiteResult]
    seed: int | None = None
    # This says why samples may be missing from it.
    cut_short: str | None = None
    # Both go by suite, and then by id.
    rows: dict[str, dict[str, Row]] = field(default_factory=lambda: defaultdict(dict))
    measured: dict[str, dict[str, EvalSample]] = field(default_factory=lambda: defaultdict(dict))
    # These are, by metric, the values in a harness's log that are not scores between 0 and 1.
    left_out: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, source: str, result: Eval, samples: Iterable[EvalSample]) -> "Scores":
        copied = ("tier", "base_url", "model", "serve", "settings", "manner", "simulated")
        side = Side(source=source, **{key: getattr(result, key) for key in copied})
        side.measured_at = result.began_at or result.started_at
        scores = cls(side, {suite.name: suite for suite in result.suites}, result.seed)
        if not result.passed:
            scores.cut_short = "it did not finish"
        logs = {suite.name for suite in result.suites if suite.kind == "log"}
        for sample in samples:
            if sample.suite in logs:
                tools = result.openings[sample.opening].tools if sample.opening else None
                request = sample.request | {"tools": tools}
                sample.answers = [regraded(answer, request) for answer in sample.answers]
            scores.rows[sample.suite][sample.id] = row_of(sample)
            if measures_drift(sample):
                scores.measured[sample.suite][sample.id] = sample
        return scores

    @classmethod
    def of_file(cls, stored: StoredEval) -> "Scores":
        return cls.of(str(stored.path), stored.result, stored.samples())


def row_of(sample: EvalSample) -> Row:
    question, answers = question_of(sample), sample.answers
    if not sample.is_answered:
        return Row(question)
    right, shown = 0, answers[-1]
    errors: tuple[str, ...] = ()
    faults = None
    has_format = "response_format" in sample.request and Request(sample.request).format
    form = " with a response format" if has_format else " of text"
    for answer in answers:
        right += bool(answer.correct and not answer.error)
        shown = shown if answer.correct else answer
        if answer.error:
            errors += (answer.error,)
        if answer.faults is not None:
            faults = answer.faults | (faults or {})
        if answer.calls:
            form = " with calls"
    row = Row(
        question,
        right / len(answers),
        len(errors) / len(answers),
        _asked(sample.request),
        excerpt(sample.expected),
        _said(shown),
        faults=faults,
        streamed=shown.streamed,
        form=form,
        error_codes=errors,
    )
    if sample.expect is not None:
        return row
    refused = all(answer.refused for answer in answers)
    last = Turn.of(Request(sample.request).messages[-1])
    asked = words_in(last.text) if last.role == "user" else frozenset()
    outcomes = tuple(Outcome.of(answer, asked) for answer in answers)
    return replace(row, outcomes=outcomes, refused=refused)


def _asked(fields: Json) -> str:
    last = fields["messages"][-1]
    # Most turns are plain text, and to parse them all would take a fifth of the time.
    text = content if type(content := last.get("content")) is str else Turn.of(last).text
    return excerpt(text.strip())


def _said(answer: Answer) -> str:
    if answer.error:
        return excerpt(f"{answer.error}: {answer.text}")
    if not answer.calls:
        return excerpt(answer.text)
    return excerpt(" ".join([*(f"{name}({raw})" for name, raw in answer.calls), answer.text]))
