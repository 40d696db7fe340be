"""Turn another harness's metrics into suites, whose scores run from 0 (worst) to 1 (best)."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.evals import Side, SuiteResult
from ..wire.untrusted import Json, excerpt
from .scores import Row, Scores

# This holds a sample's id, its row without a score, and its values by metric.
Scored = tuple[str, Row, Json]

# The last word of a name decides, so that `error_detection_acc` is an accuracy.
_LOWER_IS_BETTER = re.compile(
    r"(?:^|[\W_])(?<!no_)(?<!non_)"
    r"(?:[wct]er|r?mse|mae|brier|perplexity|ppl|bits_per_byte|loss|distance|err|error|failure"
    r"|violation|hallucination|toxicity|attack_success|fpr|fnr)s?(?:_rate|_score)?(?:,|$)",
    re.IGNORECASE,
)
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
_WORDS = {"yes": 1, "no": 0, "true": 1, "false": 0}
# RULER writes this for each length other than the sample's own.
_NOT_APPLICABLE = -1
_LARGEST = 1e300  # An infinity would have no mean.
_MOST_METRICS = 1000
_MOST_VALUES = 500_000


def collect(path: Path, samples: Iterable[Scored], higher_is_better: Mapping[str, bool]) -> Scores:
    """Make a suite of each metric that lies mostly between 0 and 1, and note all other values."""
    metrics, failed, graded = dict[str, dict[str, Row]](), dict[str, Row](), set[str]()
    count = 0
    for sample_id, row, values in samples:
        if row.errors or not values:
            failed[sample_id], values = replace(row, score=0, errors=1), {}
        for name, value in values.items():
            if sample_id in (rows := metrics.setdefault(name := excerpt(name), {})):
                raise UsageError(f"{path}: the sample {sample_id} is there twice")
            if (number := _number(value)) != _NOT_APPLICABLE:
                rows[sample_id], count = replace(row, score=number), count + 1
            if isinstance(value, str) and value in _GRADES:
                graded.add(name)
            if len(metrics) > _MOST_METRICS:
                raise UsageError(f"{path}: it has over {_MOST_METRICS:,} metrics")
        if count + len(failed) * max(len(metrics), 1) > _MOST_VALUES:
            raise UsageError(f"{path}: it has over {_MOST_VALUES:,} scores; compare it in parts")
    scores = Scores(Side(source=str(path)), {})
    for name, rows in metrics.items():
        # A letter grade says whether the answer was correct, whatever the scorer is called.
        guess = name in graded or not _LOWER_IS_BETTER.search(name)
        is_higher_better = higher_is_better.get(name.partition(",")[0], guess)
        _add(scores, name, rows, failed, is_higher_better=is_higher_better)
    if not scores.suites:
        found = ", ".join(metrics) or "none"
        raise UsageError(f"{path}: it has no scores between 0 and 1; its metrics: {excerpt(found)}")
    return scores


def left_out(
    control: Scores, candidate: Scores, wanted: Sequence[str], max_drop: float
) -> Iterator[Finding]:
    """Report the values that no suite holds. If they moved, a drop could hide in them."""
    for name in control.left_out | candidate.left_out:
        if wanted and name not in wanted:
            continue
        sides = [side.left_out.get(name, []) for side in (control, candidate)]
        numbers = [[value for value in side if not math.isnan(value)] for side in sides]
        before, after = (fmean(side or [0]) for side in numbers)
        seen = (
            f"{name}: {len(sides[0]):,} of the control's values and {len(sides[1]):,} of the "
            "candidate's are not scores between 0 and 1"
        )
        if all(numbers):
            seen += f"; their mean went from {before:.4g} to {after:.4g}"
        is_steady = math.isclose(before, after, rel_tol=max_drop)
        yield finding("metric-not-compared", seen, effect="warns" if is_steady else None)


def _add(
    scores: Scores,
    name: str,
    rows: dict[str, Row],
    failed: dict[str, Row],
    *,
    is_higher_better: bool,
) -> None:
    kept, outside = dict[str, Row](), 0
    for sample_id, row in rows.items():
        if row.score is None:
            kept[sample_id] = replace(row, score=0, errors=1)
        elif 0 <= row.score <= 1:
            kept[sample_id] = row if is_higher_better else replace(row, score=1 - row.score)
        else:
            outside += 1
            # An error rate can exceed 1, which is as wrong as an answer can be.
            if row.score > 1 and not is_higher_better:
                kept[sample_id] = replace(row, score=0)
    if 2 * outside >= len(rows):
        kept = {}
    else:
        name = name if is_higher_better else f"1-{name}"
        scores.rows[name] = kept | failed
        scores.suites[name] = SuiteResult(name=name, kind="harness", samples=len(scores.rows[name]))
    others = (row.score for sample_id, row in rows.items() if sample_id not in kept)
    if values := [value for value in others if value is not None]:
        scores.left_out[name] = values


def _number(value: object) -> float | None:
    """Return None for a sample that was not scored, and NaN for a value that is not a number."""
    if isinstance(value, list) and value and all(isinstance(item, bool) for item in value):
        return fmean(value)
    if isinstance(value, str):
        if re.fullmatch(r"-?\d{1,15}(\.\d*)?", value):
            return float(value)
        return _GRADES.get(value, _WORDS.get(value.lower(), math.nan))
    if value is None or value != value:
        return None
    if not isinstance(value, int | float):
        return math.nan
    return float(max(-_LARGEST, min(value, _LARGEST)))
