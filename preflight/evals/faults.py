"""Decide whether the faults in a suite's answers are a broken serve, or a model's rare slips."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.evals import EvalSample, SuiteResult
from ..evidence.privacy import private_suites
from ..grade.rules import MAY_BE_SLIPS
from ..wire.vector import Vector
from .pooled import SAME_DIRECTION
from .scores import Row, Rows
from .signs import FEWEST_PROMPTS

# To fail, a fault must show in this many samples, and in this share of their group.
_OF_A_SERVE, _OF_A_MODEL = (3, 0.1), (5, 0.5)
_FEWEST_FOR_MOST = 10
_TIMES_THE_CONTROL = 3
_DISTINCTIVE_LENGTH = 20
_FALSE_ALARM = 0.001


def judge_faults(
    suite: SuiteResult, rows: Rows, control: Rows | None = None, max_drop: float = 0
) -> Iterator[Finding]:
    """Yield one finding for each code. It only warns if it is rare, or the control has it too."""
    showing = _ids_by_code(rows)
    if not showing:
        return
    # An eval from before answers were held to the rules is no control for them.
    if control and any(control[sample].faults is None for sample in rows):
        control = None
    usual = _ids_by_code({sample: control[sample] for sample in rows} if control else {})
    groups = _groups(rows)
    for code, ids in showing.items():
        is_error = any(code in rows[sample].error_codes for sample in ids)
        fewest, share = _OF_A_MODEL if code in MAY_BE_SLIPS else _OF_A_SERVE
        failing = None
        for name, members in groups.items():
            own, shared, size = ids & members, usual[code] & members, len(members)
            is_most = len(own) > size / 2 and len(own) >= (_FEWEST_FOR_MOST if name else 3)
            is_new = len(own) - _TIMES_THE_CONTROL * len(shared) >= max(fewest, share * size)
            is_more = bool(control) and _is_more(own, shared, max_drop * size)
            # The group in which it is most common says the most about its cause.
            if (is_most or is_new or is_more) and (not failing or len(own) / size > failing[0]):
                failing = len(own) / size, name
        if is_error and not failing:
            continue  # Errors are counted as wrong answers, and reported with them.
        name = failing[1] if failing else ""
        members = groups[name]
        seen = f"{suite.name}: {len(ids & members):,} of {len(members):,} samples{name}"
        if control:
            seen += f", against {len(usual[code] & members):,} of the control's"
        example = min(ids & members, key=lambda sample: (len(sample), sample))
        # A message quotes the answer, so a user's row is only cited.
        message = "" if private_suites([suite]) else (rows[example].faults or {}).get(code)
        seen += f"; such as {example}" + (f": {message}" if message else "")
        yield finding(code, seen, effect=None if failing else "warns")


def _ids_by_code(rows: Rows) -> dict[str, set[str]]:
    ids = defaultdict[str, set[str]](set)
    for sample, row in rows.items():
        for code in row.faults or ():
            ids[code].add(sample)
    return ids


def _groups(rows: Rows) -> dict[str, set[str]]:
    """Group the samples by kind, since a fault may need a stream, a call or a schema."""
    groups = {"": set(rows)}
    for sample, row in rows.items():
        mode = " in streams" if row.streamed else " outside streams"
        for name in (mode, row.form, row.form + mode):
            groups.setdefault(name, set()).add(sample)
    return groups


def _is_more(own: set[str], usual: set[str], allowed: float) -> bool:
    """Apply a sign test to the samples in which only one side has the fault."""
    lost, gained = len(own - usual), len(usual - own)
    if lost - gained <= allowed:
        return False
    as_lopsided = sum(math.comb(lost + gained, count) for count in range(gained + 1))
    return as_lopsided / (1 << (lost + gained)) < _FALSE_ALARM


def judge_sameness(name: str, rows: Rows, control: Rows) -> Iterator[Finding]:
    """Fail one answer to most of a log, unless the control gives one answer about as often."""
    questions = {row.question: sample for sample, row in rows.items()}.values()

    def most_alike(side: Rows) -> int:
        answers = (outcomes for sample in questions if (outcomes := side[sample].outcomes))
        counts = Counter(said for outcomes in answers for said in {o.said for o in outcomes})
        return max((count for said, count in counts.items() if said), default=0)

    alike, usual = most_alike(rows), most_alike(control)
    if alike > len(questions) / 2 and alike - usual >= max(4, len(questions) / 3):
        seen = f"{alike:,} of {len(questions):,} different requests got the same answer"
        yield finding("answers-constant", f"{name}: {seen}, and at most {usual:,} from the control")


def judge_swaps(suite: SuiteResult, rows: Rows, control: Rows | None = None) -> Iterator[Finding]:
    """Fail answers that belong to other requests, going by expectations or by the control."""
    askers, is_generated = defaultdict[object, set[str]](set), suite.level is not None
    for sample, row in rows.items():
        # Short answers, such as labels and numbers, rightly recur. So may those of a user's cases.
        if is_generated and len(row.expected) >= _DISTINCTIVE_LENGTH:
            askers[row.expected.replace(" ", "")].add(row.question)
        for outcome in control[sample].outcomes if control else ():
            if outcome.said and (outcome.tools or outcome.length >= _DISTINCTIVE_LENGTH):
                askers[outcome.said].add(row.question)

    def is_swapped(row: Row) -> bool:
        answers = [*(outcome.said for outcome in row.outcomes), row.said.replace(" ", "")]
        owners = (askers.get(answer, ()) for answer in answers)
        return any(len(owner) == 1 and row.question not in owner for owner in owners)

    swapped = [sample for sample, row in rows.items() if askers and is_swapped(row)]
    fewest, share = _OF_A_SERVE
    if len(swapped) >= max(fewest, share * len(rows)):
        seen = f"{len(swapped):,} of {len(rows):,} requests got the answer to another one"
        yield finding("cross-request-leak", f"{suite.name}: {seen}, such as {swapped[0]}")


def judge_filtered(name: str, samples: Sequence[EvalSample]) -> Iterator[Finding]:
    """Fail a content filter that ends most replies. It may rightly end some of a log's."""
    ended = [s for s in samples if all(a.finish_reason == "content_filter" for a in s.answers)]
    if len(ended) > max(2, len(samples) / 2):
        seen = f"{name}: {len(ended):,} of {len(samples):,} samples end with 'content_filter'"
        yield finding("finish-reason-invalid", seen)


def judge_pooled(samples: Sequence[EvalSample]) -> Iterator[Finding]:
    """Fail vectors or scores that are the same for every text."""
    answers = [sample.answers[0] for sample in samples if sample.pooled and sample.answers]
    scores = [answer.score for answer in answers if answer.score is not None]
    if len(scores) >= FEWEST_PROMPTS and len(set(scores)) == 1:
        yield finding("outputs-constant", f"all {len(scores)} documents score {scores[0]:.4g}")
    vectors = [Vector.of_base64(answer.vector) for answer in answers if answer.vector]
    if len(vectors) >= FEWEST_PROMPTS:
        apart = median(map(Vector.distance, vectors, vectors[1:]))
        if apart < SAME_DIRECTION:
            seen = (
                f"{len(vectors)} different texts have a cosine of {1 - apart:.5f} with each other"
            )
            yield finding("outputs-constant", seen)
