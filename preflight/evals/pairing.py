"""Join two sides on their samples' ids, and judge each suite."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.evals import Flip, SuiteComparison, SuiteResult
from .outcomes import ERROR, faults_of
from .paired import DropRule, Tally
from .scores import Row, Rows, Scores

_MOST_FLIPS = 50


def pair(
    name: str, control: Scores, candidate: Scores, limit: int | None
) -> tuple[list[str], list[Finding]]:
    """Return the ids that both sides answered, and findings about the answers that are missing."""
    ours, theirs = control.rows[name], candidate.rows[name]
    wanted = list(islice(ours, limit))
    shared = [key for key in wanted if key in theirs]
    other = [key for key in shared if ours[key].question != theirs[key].question]
    if other or (wanted and theirs and not shared):
        seen = f"{len(other):,} of {len(shared):,} differ, such as {other[0]}" if other else ""
        raise UsageError(
            f"{name}: {control.side.source} and {candidate.side.source} were not asked the same "
            f"questions: {seen or 'they share no sample'}{_why(name, control, candidate)}"
        )
    # A harness's log does not say how long it should be, so the other has to.
    is_open_ended = control.seed is None and limit is None
    unasked = len(theirs) - len(shared) if is_open_ended else 0
    answered = [key for key in shared if theirs[key].score is not None]
    control_lacks = sum(ours[key].score is None for key in wanted) + unasked
    gaps = _gaps(name, control, control_lacks) + _gaps(name, candidate, len(wanted) - len(answered))
    return [key for key in answered if ours[key].score is not None], gaps


def _gaps(name: str, side: Scores, lacks: int) -> list[Finding]:
    """Report what one side did not answer, since a drop could hide there."""
    why = f"; {side.cut_short}" if side.cut_short else ""
    listed = side.suites[name].samples if name in side.suites else 0
    if lacks := lacks or max(listed - len(side.rows[name]), 0):
        return [finding("samples-missing", f"{name}: {side.side.source} lacks {lacks:,}{why}")]
    if not side.rows[name] or (side.cut_short and side.seed is None):
        return [finding("samples-missing", f"{name}: {side.side.source} is not whole{why}")]
    return []


def _why(name: str, control: Scores, candidate: Scores) -> str:
    if control.seed is None:
        return ""
    levels = [side.suites[name].level for side in (control, candidate)]
    why = ""
    if control.seed != candidate.seed:
        why = f". Their seeds are {control.seed} and {candidate.seed}"
    elif levels[0] != levels[1]:
        why = f". It was fitted to the levels {levels[0]} and {levels[1]}"
    return f"{why}. Ask the candidate again, with `preflight eval --like {control.side.source}`"


def judge_suite(
    suite: SuiteResult, ids: list[str], control: Rows, candidate: Rows, rule: DropRule
) -> SuiteComparison:
    pairs = [(key, control[key], candidate[key]) for key in ids]
    faults = Counter[tuple[str, int]]()
    if suite.kind == "log":
        pairs = [(key, *_scored(ours, theirs, faults)) for key, ours, theirs in pairs]
    drops = [(ours.score or 0) - (theirs.score or 0) for _, ours, theirs in pairs]
    hidden = [drop + ours.errors for drop, (_, ours, _) in zip(drops, pairs, strict=True)]
    # The epochs of one question go right or wrong together, so they are one sample's evidence.
    seen, at_worst = (_tally(values).times(1 / suite.epochs) for values in (drops, hidden))
    low, high, verdict = rule.judge(seen, at_worst)
    accuracy = sum(ours.score or 0 for _, ours, _ in pairs) / len(pairs)
    # With so little to lose, no candidate could have failed.
    is_vacuous = accuracy <= rule.max_drop
    verdict = "inconclusive" if is_vacuous else verdict
    is_open = verdict == "inconclusive" and not is_vacuous
    more = rule.more_samples(seen, at_worst) if is_open else None
    return SuiteComparison(
        name=suite.name,
        kind=suite.kind,
        level=suite.level,
        samples=len(pairs),
        control=accuracy,
        candidate=sum(theirs.score or 0 for _, _, theirs in pairs) / len(pairs),
        drop=seen.drop,
        low=low,
        high=high,
        lost=sum(drop > 0 for drop in drops),
        gained=sum(drop < 0 for drop in drops),
        control_errors=sum(ours.errors > 0 for _, ours, _ in pairs),
        candidate_errors=sum(theirs.errors > 0 for _, _, theirs in pairs),
        verdict=verdict,
        more_samples=more and more * suite.epochs,
        outcomes={name: (faults[name, 0], faults[name, 1]) for name, _ in sorted(faults)},
        flips=[*_flips(pairs, drops, lost=True), *_flips(pairs, drops, lost=False)],
    )


def _tally(drops: list[float]) -> Tally:
    return Tally(len(drops), sum(d for d in drops if d > 0), -sum(d for d in drops if d < 0))


def _scored(ours: Row, theirs: Row, counts: Counter[tuple[str, int]]) -> tuple[Row, Row]:
    """Score a logged request. A side loses it by a fault that the other side does not have."""
    usual = min(ours.outcomes, key=lambda outcome: ERROR in outcome.flaws)
    faults = [faults_of(row.outcomes, usual) for row in (ours, theirs)]
    # A request that both always refuse is the client's fault, and hides nothing.
    is_invalid = ours.refused and theirs.refused
    counts.update((name, side) for side in (0, 1) for name in faults[side])

    def scored(row: Row, own: frozenset[str], other: frozenset[str]) -> Row:
        is_sound = ERROR not in own and (ERROR in other or own <= other)
        said = f"[{', '.join(sorted(own))}] {row.said}" if own else row.said
        return replace(row, score=is_sound, errors=ERROR in own and not is_invalid, said=said)

    return scored(ours, *faults), scored(theirs, *reversed(faults))


def _flips(pairs: list[tuple[str, Row, Row]], drops: list[float], *, lost: bool) -> Iterator[Flip]:
    chosen = (p for p, drop in zip(pairs, drops, strict=True) if drop and (drop > 0) == lost)
    for sample_id, ours, theirs in islice(chosen, _MOST_FLIPS):
        yield Flip(
            id=sample_id,
            lost=lost,
            asked=ours.asked,
            expected=ours.expected,
            control=ours.said,
            candidate=theirs.said,
        )
