"""The summary at the top of the page, which says what is wrong, where, and since when."""

from collections.abc import Iterator
from datetime import datetime

from ...evidence.codes import catalogue
from ...evidence.history import read_history
from ...evidence.nightly import Night
from ...evidence.run import Cause, Run
from ..formats import Report
from ..views.model import moment

_MOST_CAUSES = 3
_MOST_NAMED = 3


def summarise(report: Report) -> list[str]:
    """Return one paragraph for each tier that does not pass, and one for all that do."""
    gated = [part for part in report.parts if isinstance(part, Run | Night)]
    # A tier's gate run comes after its night, and is the newer.
    newest = {part.tier: part for part in sorted(gated, key=lambda part: part.started_at)}
    bad = sorted((p for p in newest.values() if not p.passed), key=lambda p: p.verdict != "fail")
    paragraphs = [" ".join(_trouble(part, report)) for part in bad]
    if good := [_name(part) for part in newest.values() if part.passed]:
        paragraphs.append(f"Every check passed on {', '.join(good)}.")
    return paragraphs


def _name(part: Run | Night) -> str:
    asked, left_out = len(part.replicas), len(part.replicas_left_out)
    if left_out:
        return f"{part.tier} (only {asked} of its {asked + left_out} replicas were asked)"
    return f"{part.tier} ({asked} replicas)" if asked > 1 else part.tier


def _trouble(part: Run | Night, report: Report) -> Iterator[str]:
    state = "is not fit for traffic" if part.verdict == "fail" else "could not be shown to work"
    bad = sum(replica.verdict != "pass" for replica in part.replicas)
    share = f": {bad} of {len(part.replicas)} replicas did not pass" if bad else ""
    yield f"The tier {part.tier} {state}{share}."
    for cause in part.causes[:_MOST_CAUSES]:
        since = _since(cause, part, report)
        when = "This is new in this run" if since == part.started_at else "It has been so since"
        yield f"{_meaning(cause)} Where: {_where(cause, part)}."
        yield f"{when}{', of' * (since == part.started_at)} {moment(since)}."
    for found in part.findings if isinstance(part, Night) else ():
        if found.verdict != "pass":
            yield _meaning(Cause(finding=found, checks=[]))
    if part.causes[_MOST_CAUSES:]:
        yield f"There are {len(part.causes)} causes in all, listed below."


def _meaning(cause: Cause) -> str:
    known = catalogue().get(cause.finding.code)
    return known.meaning if known else f"The check reports {cause.finding.code}."


def _where(cause: Cause, part: Run | Night) -> str:
    urls = cause.replicas
    if not urls:
        return "the tier as a whole" if part.replicas else part.base_url
    if len(urls) == len(part.replicas) > 1:
        return "every replica"
    more = f" and {len(urls) - _MOST_NAMED} more" if urls[_MOST_NAMED:] else ""
    return ", ".join(urls[:_MOST_NAMED]) + more


def _since(cause: Cause, part: Run | Night, report: Report) -> datetime:
    """Return since when every run has shown the cause. Runs that did not check it are ignored."""
    history = next((past for past in report.histories if past.tier == part.tier), None)
    history = history or (read_history(report.store, part.tier) if report.store else None)
    since, where = part.started_at, set(cause.replicas)
    for run in reversed(history.runs if history else []):
        if run.started_at >= part.started_at:
            continue
        same = (earlier for earlier in run.causes if earlier.finding.code == cause.finding.code)
        asked = {replica.base_url for replica in run.replicas}
        if any(not where or where & set(earlier.replicas) for earlier in same):
            since = run.started_at
        elif run.statuses.keys() & set(cause.checks) and (not where or where & asked):
            break
    return since
