"""What a tier's waivers do to a run: which findings they cover, and which of them are stale."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from ..config.tier import Tier
from ..config.waivers import Waiver
from ..errors import UsageError, suggest
from ..evidence.codes import Code, catalogue, finding
from ..evidence.document import Finding, verdict_of
from ..evidence.run import WAIVERS, Result
from ..wire.protocols import PROTOCOLS

# Waiving one of these would pass a check that saw no answer at all.
_UNWAIVABLE_AREAS = ("connection", "route", "replicas", "run", "watch")
# These faults change what the model reads, so the replies that they spoil don't show them.
_UNSEEN_AREAS = ("prompt", "retrieval")
_OWN_REQUESTS = ("opening", "survival")


def is_waivable(code: str) -> bool:
    known = catalogue().get(code)
    return known is None or known.area not in _UNWAIVABLE_AREAS


def require_valid(tier: Tier, place: str, checks: Collection[str] | None, only_ours: bool) -> None:
    """Validate waivers. `checks` is None if a plugin did not load. Plugins may have other codes."""
    for waiver in tier.waivers:
        code, (check, _, api) = waiver.code, waiver.check.partition("@")
        if only_ours and code not in catalogue():
            raise UsageError(f"{place}: unknown code {code!r}; {suggest(code, catalogue())}")
        if not is_waivable(code):
            raise UsageError(f"{place}: {code} can't be waived: it means that nothing was proven")
        if check and checks is not None and check not in (*checks, *_OWN_REQUESTS):
            raise UsageError(f"{place}: no check is named {check!r}; {suggest(check, checks)}")
        if api and api not in PROTOCOLS:
            raise UsageError(f"{place}: no API is named {api!r}; {suggest(api, PROTOCOLS)}")


def in_force(tier: Tier) -> list[Waiver]:
    return [w for w in tier.waivers if w.is_for_serve(tier.base_url) and not w.has_expired]


def reasons_by_code(tier: Tier, check: str, api: str | None) -> dict[str, str]:
    return {w.code: w.terms.reason for w in in_force(tier) if w.is_for_check(check, api)}


def cover_symptoms(results: Sequence[Result], waivers: Sequence[Waiver]) -> None:
    """Waive each finding that a waived cause explains, and update its result's status."""
    found = [(result, finding) for result in results for finding in result.findings]
    causes = [
        (result, cause, waiver)
        for result, cause in found
        for waiver in waivers
        if cause.code == waiver.code and waiver.is_for_check(result.name, result.api)
    ]
    for result, symptom in found:
        if symptom.verdict == "pass" or not is_waivable(symptom.code):
            continue
        unexplained = set(symptom.requests) - set(symptom.controls)
        for where, cause, waiver in causes:
            code = catalogue().get(cause.code)
            if not (code and _explains(code, symptom) and where.api == result.api):
                continue
            # A fault that replies show explains only those replies. Others may have another cause.
            is_seen_too = bool(unexplained & set(cause.requests))
            unexplained -= set(cause.requests)
            reaches = where is result or (code.everywhere and not waiver.check)
            if (is_seen_too and not unexplained) or (reaches and code.area in _UNSEEN_AREAS):
                symptom.waived = f"a symptom of {cause.code}: {waiver.terms.reason}"
                result.status = verdict_of(result.findings)
                break


def review(
    tier: Tier, results_by_serve: Mapping[str, Sequence[Result]], *, ran_every_check: bool
) -> list[Result]:
    """Return a result that lists the waivers which have expired or were not needed, if any."""
    stale = list(_stale(tier, results_by_serve, ran_every_check))
    if not stale:
        return []
    # It is skipped, because a list of waivers must not be what makes a run pass.
    return [Result(name=WAIVERS, status="skipped", detail=stale[0].message, findings=stale)]


def _stale(
    tier: Tier, results_by_serve: Mapping[str, Sequence[Result]], ran_every_check: bool
) -> Iterator[Finding]:
    for waiver in tier.waivers:
        if waiver.has_expired:
            yield finding("waiver-expired", f"{waiver.key} was waived until {waiver.terms.until}")
            continue
        results = [
            result
            for url, own in results_by_serve.items()
            for result in own
            if waiver.is_for_serve(url) and waiver.is_for_check(result.name, result.api)
        ]
        is_used = any(found.code == waiver.code for result in results for found in result.findings)
        # A check that failed or was left out may have stopped short of the fault.
        is_tested = any(result.passed for result in results) and all(
            result.status in ("pass", "skipped") and not result.left_out for result in results
        )
        if is_tested and not is_used and (waiver.check or ran_every_check):
            where = "".join(f" on {url}" for url in waiver.terms.replica[:1])
            yield finding("waiver-unused", f"{waiver.key} is waived, and was not found{where}")


def _explains(cause: Code, symptom: Finding) -> bool:
    known = catalogue().get(symptom.code)
    groups = {known.symptom if known else None}
    if symptom.code == "model-limit":
        groups.add("control")  # It is reported as not-judged beside a cause that fails.
    return symptom.code != cause.name and not groups.isdisjoint(cause.explains)
