"""Decide from two sides' scores whether the model changed, and whether it is worse."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ..errors import UsageError, suggest
from ..evidence.codes import finding
from ..evidence.document import Finding, verdict_of, worst
from ..evidence.evals import Comparison, Drift, SuiteComparison
from .drift import judge_drift
from .drift_prompts import DRIFT
from .faults import judge_faults, judge_pooled, judge_sameness
from .paired import DropRule
from .pairing import judge_suite, pair
from .scores import Scores
from .stored import StoredEval

_HARD = 0.3


def shared_suites(control: Scores, candidate: Scores, wanted: Sequence[str]) -> list[str]:
    """Return the wanted suites, or else the control's, and refuse sides that lack them."""
    for side in (control, candidate):
        for name in wanted:
            if name not in side.suites:
                known = suggest(name, side.suites)
                raise UsageError(f"{side.side.source} has no suite {name}; {known}")
    if control.suites.keys().isdisjoint(candidate.suites):
        told = (
            f"{s.side.source} has {', '.join(s.suites) or 'none'}" for s in (control, candidate)
        )
        raise UsageError(f"the two have no suite in common: {', and '.join(told)}")
    return list(wanted or control.suites)


def compare(
    result: Comparison,
    control: Scores,
    candidate: Scores,
    rules: dict[str, DropRule],
    limit: int | None = None,
    pinned: StoredEval | None = None,
) -> None:
    """Fill in `result` for each suite that has a rule. `limit` is the most samples of each.

    `pinned` is the reference of the candidate's tier, which may have accepted moved vectors.
    """
    result.control, result.candidate, result.seed = control.side, candidate.side, control.seed
    result.simulated = control.side.simulated or candidate.side.simulated
    drifts = []
    for name, rule in rules.items():
        ids, gaps = pair(name, control, candidate, limit)
        result.findings += gaps
        if drift := _drift(name, control, candidate, limit):
            drifts.append(drift)
        suite, ours = control.suites[name], control.rows[name]
        theirs = {sample: candidate.rows[name][sample] for sample in ids}
        faults = [*judge_faults(suite, theirs, ours, result.max_drop)]
        faults += judge_pooled([*candidate.measured[name].values()])
        if suite.kind == "log":
            faults += judge_sameness(name, theirs, ours)
        result.findings += faults
        if not ids or suite.kind == "drift":
            result.drift = drift or result.drift
            continue
        judged = judge_suite(suite, ids, ours, theirs, rule)
        judged.drift = drift
        result.findings += _about_a_suite(judged, result.max_drop)
        judged.verdict = worst([judged.verdict, verdict_of([*gaps, *faults])])
        result.suites.append(judged)
    # A log's prompts may show a change that ours do not.
    result.drift = next((d for d in drifts if d.changed), result.drift or next(iter(drifts), None))
    result.changed = result.drift.changed if result.drift else None
    accepted = pinned and _drift(DRIFT, Scores.of_file(pinned), candidate, None)
    is_accepted = accepted is not None and accepted.changed is False
    result.findings += [*_about_drift(result, is_accepted), *_about_the_sides(result)]


def _drift(name: str, control: Scores, candidate: Scores, limit: int | None) -> Drift | None:
    ours, theirs = control.measured[name], candidate.measured[name]
    ids = [key for key in islice(ours, limit) if key in theirs]
    return judge_drift([ours[key] for key in ids], [theirs[key] for key in ids]) if ids else None


def _about_a_suite(suite: SuiteComparison, max_drop: float) -> Iterator[Finding]:
    seen = (
        f"{suite.name} went from {suite.control:.1%} to {suite.candidate:.1%}: of "
        f"{suite.samples:,} samples, {suite.lost:,} were lost and {suite.gained:,} gained"
    )
    errors = {"the control": suite.control_errors, "the candidate": suite.candidate_errors}
    seen += "".join(f"; {count:,} were errors of {who}" for who, count in errors.items() if count)
    if suite.verdict == "fail":
        yield finding("suite-worse", seen)
    elif suite.control <= max_drop:
        yield finding("suite-too-hard", seen)
    elif suite.verdict == "inconclusive":
        more = f"; about {suite.more_samples:,} more would settle it" if suite.more_samples else ""
        yield finding("suite-unsettled", f"{seen}; the drop may be {suite.high:.1%}{more}")
    elif suite.control < _HARD:
        yield finding("suite-too-hard", seen, effect="warns")


def _about_drift(result: Comparison, is_accepted: bool) -> Iterator[Finding]:
    drift, is_demanded = result.drift, result.expect == "same"
    if drift and drift.changed and drift.method == "vectors" and not is_accepted:
        yield finding("vectors-moved", drift.detail)
    elif drift and drift.changed:
        yield finding("model-changed", drift.detail, effect="fails" if is_demanded else None)
    elif result.changed is None and (drift or is_demanded):
        # Without a graded suite, drift is all that the comparison has to go by.
        matters = is_demanded or not result.suites
        seen = drift.detail if drift else "no prompt was measured"
        yield finding("drift-unknown", seen, effect=None if matters else "warns")


def _about_the_sides(result: Comparison) -> Iterator[Finding]:
    one, other = result.control, result.candidate
    ours, theirs = one.manner, other.manner
    is_one_serve = (one.base_url, one.model, ours) == (other.base_url, other.model, theirs)
    is_one_time = one.measured_at == other.measured_at or bool(one.requests and other.requests)
    if one.source == other.source or (one.base_url and is_one_serve and is_one_time):
        yield finding("sides-alike", f"{one.source} and {other.source} are one and the same")
    if ours and theirs and (keys := [key for key in ours if ours[key] != theirs.get(key)]):
        yield finding("asked-differently", f"the two tiers differ in {', '.join(keys)}")
