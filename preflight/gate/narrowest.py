"""The narrowest waivers with which a stored run would have passed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..config.waivers import Waiver, WaiverTerms
from ..evidence.codes import depth_of
from ..evidence.document import Finding
from ..evidence.run import REPLICAS, Result, Run, check_of
from .waivers import cover_symptoms, is_waivable


@dataclass(frozen=True)
class WaiverList:
    waivers: list[Waiver]
    # These stand in the way of a pass, and can't be waived.
    unwaivable: list[Finding]


def narrowest_waivers(run: Run, configured: Sequence[Waiver]) -> WaiverList:
    """Return the narrowest waivers. The tier's own are narrowed too, keeping reasons and dates."""
    serves = {serve.base_url: serve.results for serve in run.serves}
    needed_by = defaultdict[str, dict[str, str]](dict)
    for url, results in serves.items():
        for waiver in _for_one_serve(results, f"known since {run.started_at:%Y-%m-%d}"):
            needed_by[waiver.key][url] = waiver.terms.reason
    waivers = []
    for key, reasons in needed_by.items():
        terms = WaiverTerms(reason=next(iter(reasons.values())))
        if len(reasons) < len(serves) or run.replicas_left_out:
            terms = terms.model_copy(update={"replica": tuple(reasons)})
        for own in configured:
            if not own.has_expired and own.includes(Waiver(key, terms)):
                terms = own.terms.model_copy(update={"replica": terms.replica})
        waivers.append(Waiver(key, terms))
    unwaivable = [
        found
        for result in run.results
        for found in result.findings
        if found.verdict != "pass" and (result.name == REPLICAS or not is_waivable(found.code))
    ]
    return WaiverList(waivers, unwaivable)


def _for_one_serve(stored: list[Result], new_reason: str) -> list[Waiver]:
    results = [result.model_copy(deep=True) for result in stored]
    found = [(result, finding) for result in results for finding in result.findings]
    reasons = {finding.code: finding.waived for _, finding in found}
    for _, finding in found:
        finding.waived = None
        # It is reported under this code only beside a cause that fails.
        finding.code = "model-limit" if finding.code == "not-judged" else finding.code
    has_several_apis = len({result.api for result in results} - {None}) > 1
    waivers: list[Waiver] = []
    for result, finding in sorted(found, key=lambda pair: depth_of(pair[1])):
        if finding.verdict == "pass" or not is_waivable(finding.code):
            continue
        check = check_of(result.name) + (f"@{result.api}" if has_several_apis else "")
        terms = WaiverTerms(reason=reasons.get(finding.code) or new_reason)
        waivers.append(Waiver(f"{check}/{finding.code}", terms))
        cover_symptoms(results, waivers)
    return waivers
