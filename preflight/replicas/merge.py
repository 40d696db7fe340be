"""Merge the replicas' results, so that each fault is listed once with those that have it."""

from collections import defaultdict
from collections.abc import Sequence

from ..evidence.codes import depth_of
from ..evidence.document import Finding, worst
from ..evidence.run import Cause, Result, Run, Status

_MOST_NAMED = 5


def named(urls: Sequence[str], of: int | None = None) -> str:
    if len(urls) == of and of > 1:
        return f"all {of} replicas"
    more = f" and {len(urls) - _MOST_NAMED} more" if len(urls) > _MOST_NAMED else ""
    return ", ".join(urls[:_MOST_NAMED]) + more


def merged_results(runs: Sequence[Run]) -> list[Result]:
    by_name = defaultdict[str, dict[str, Result]](dict)
    for run in runs:
        for result in run.results:
            by_name[result.name][run.base_url] = result
    return [_merged_result(results, len(runs)) for results in by_name.values()]


def merged_causes(runs: Sequence[Run]) -> list[Cause]:
    """Merge the causes without a new diagnosis, since one replica's can't explain another's."""
    by_code = defaultdict[tuple[str, str], dict[str, Cause]](dict)
    for run in runs:
        for cause in run.causes:
            by_code[cause.finding.code, cause.finding.label][run.base_url] = cause
    causes = [
        Cause(
            finding=_merged_finding({url: c.finding for url, c in alike.items()}, len(runs)),
            checks=list(dict.fromkeys(name for c in alike.values() for name in c.checks)),
            symptoms=list(dict.fromkeys(code for c in alike.values() for code in c.symptoms)),
            others=next(iter(alike.values())).others,
            replicas=list(alike),
        )
        for alike in by_code.values()
    ]
    return sorted(causes, key=lambda cause: depth_of(cause.finding))


def merged_findings(by_replica: dict[str, list[Finding]], replicas: int = 0) -> list[Finding]:
    by_code = defaultdict[tuple[str, str], dict[str, list[Finding]]](dict)
    for url, own in by_replica.items():
        for found in own:
            by_code[found.code, found.label].setdefault(url, []).append(found)
    findings, replicas = [], replicas or len(by_replica)
    for alike in by_code.values():
        findings.append(_merged_finding({url: same[0] for url, same in alike.items()}, replicas))
        # One code may be about several things, as a case's is.
        url, (_, *others) = next(iter(alike.items()))
        findings += (_merged_finding({url: other}, replicas) for other in others)
    return sorted(findings, key=depth_of)


def _merged_result(results: dict[str, Result], replicas: int) -> Result:
    verdicts = [result.status for result in results.values() if result.status != "skipped"]
    status: Status = worst(verdicts) if verdicts else "skipped"
    urls = [url for url, result in results.items() if result.status == status]
    findings = merged_findings({url: result.findings for url, result in results.items()}, replicas)
    first = results[urls[0]]
    is_bad = status in ("fail", "inconclusive")
    left_out = [result.left_out for result in results.values() if result.left_out]
    return first.model_copy(
        update={
            "gentle": any(result.gentle for result in results.values()),
            "left_out": min(left_out, key=lambda omitted: omitted.since, default=None),
            "detail": f"{named(urls, replicas)}: {first.detail}" if is_bad else first.detail,
            "seconds": max(result.seconds for result in results.values()),
            "findings": findings,
        }
    )


def _merged_finding(alike: dict[str, Finding], replicas: int) -> Finding:
    first = next(iter(alike.values()))
    message = f"{named(list(alike), replicas)}: {first.message}"
    requests = [request for found in alike.values() for request in found.requests]
    controls = [request for found in alike.values() for request in found.controls]
    return first.model_copy(update={"message": message, "requests": requests, "controls": controls})
