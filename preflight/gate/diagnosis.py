"""Derive root causes from the findings of all checks."""

from collections import defaultdict

from ..evidence.codes import catalogue, depth_of
from ..evidence.document import Finding
from ..evidence.run import Cause, Result

# In `explains`, this means that no later reply of the serve can be judged.
EVERYTHING = "everything"


def spare_the_model(results: list[Result]) -> None:
    """Do not blame the model for a failed control on a serve that can corrupt any reply."""
    failing = {finding.code for r in results for finding in r.findings if finding.verdict == "fail"}
    if not any(
        code.name in failing and {"control", EVERYTHING} & set(code.explains)
        for code in catalogue().values()
    ):
        return
    for result in results:
        for finding in (finding for finding in result.findings if finding.code == "model-limit"):
            finding.code, finding.fix = "not-judged", catalogue()["not-judged"].fix


def diagnose(results: list[Result]) -> list[Cause]:
    """Return each cause once, deepest first, together with the symptoms that it explains."""
    found = [
        (result.name, finding)
        for result in results
        for finding in result.findings
        if finding.verdict != "pass"
    ]
    shown_by = defaultdict[str, set[int]](set)
    for _, finding in found:
        shown_by[_key(finding)].update(finding.requests)

    causes: list[Cause] = []
    # Of the findings with one code, one whose trigger is known says the most.
    for check, finding in sorted(found, key=lambda pair: (depth_of(pair[1]), not pair[1].trigger)):
        fitting = (c for c in causes if _accounts_for(c, shown_by[_key(c.finding)], check, finding))
        cause = next(fitting, None)
        if cause is None:
            causes.append(cause := Cause(finding=finding, checks=[]))
        cause.add(check, finding)
    return causes


def _key(finding: Finding) -> str:
    """Findings with one trigger are taken for one fault, whatever their codes."""
    return finding.trigger or finding.code


def _accounts_for(cause: Cause, its_requests: set[int], check: str, finding: Finding) -> bool:
    root, other = catalogue().get(cause.finding.code), catalogue().get(finding.code)
    if len({cause.finding.api, finding.api} - {None}) > 1:
        return finding.code == cause.finding.code
    if root and EVERYTHING in root.explains:
        return True
    if root is None or other is None or root is other:
        return finding.code == cause.finding.code
    if cause.finding.trigger and finding.trigger not in (None, cause.finding.trigger):
        return False
    if cause.finding.trigger:
        shown_by = set(finding.requests) - set(finding.controls)
        if (finding.trigger and other.fix_is_a_guess) or (shown_by and shown_by <= its_requests):
            return True
    if root.one_reply and its_requests.isdisjoint(finding.requests):
        return False
    return other.symptom in root.explains and (root.everywhere or check in cause.checks)
