"""From the findings of all checks to root causes."""

from collections import defaultdict

from ..evidence.codes import catalogue, depth_of
from ..evidence.document import Finding
from ..evidence.run import Cause, Result

# In `explains`: after this, nothing that the serve says can be judged.
EVERYTHING = "everything"


def spare_the_model(results: list[Result]) -> None:
    """A control that went wrong says nothing of the model, on a serve that corrupts any reply."""
    failing = {each.code for r in results for each in r.findings if each.verdict == "fail"}
    if not any(
        code.name in failing and {"control", EVERYTHING} & set(code.explains)
        for code in catalogue().values()
    ):
        return
    for result in results:
        for each in (each for each in result.findings if each.code == "model-limit"):
            each.code, each.fix = "not-judged", catalogue()["not-judged"].fix


def diagnose(results: list[Result]) -> list[Cause]:
    """Each cause once, deepest first, with the symptoms that it accounts for folded in."""
    found = [
        (result.name, finding)
        for result in results
        for finding in result.findings
        if finding.verdict != "pass"
    ]
    shown_by = defaultdict[str, set[int]](set)
    for _, finding in found:
        shown_by[finding.code].update(finding.requests)

    causes: list[Cause] = []
    for check, finding in sorted(found, key=lambda pair: depth_of(pair[1])):
        fitting = (c for c in causes if _accounts_for(c, shown_by[c.finding.code], check, finding))
        cause = next(fitting, None)
        if cause is None:
            causes.append(cause := Cause(finding=finding, checks=[]))
        cause.add(check, finding)
    return causes


def _accounts_for(cause: Cause, its_requests: set[int], check: str, finding: Finding) -> bool:
    root, other = catalogue().get(cause.finding.code), catalogue().get(finding.code)
    if len({cause.finding.api, finding.api} - {None}) > 1:
        return finding.code == cause.finding.code
    if root and EVERYTHING in root.explains:
        return True
    if root is None or other is None or root is other:
        return finding.code == cause.finding.code
    if root.one_reply and its_requests.isdisjoint(finding.requests):
        return False
    return other.symptom in root.explains and (root.everywhere or check in cause.checks)
