"""From the findings of all checks to root causes."""

from ..evidence.codes import catalogue, depth_of
from ..evidence.run import Cause, Result


def diagnose(results: list[Result]) -> list[Cause]:
    """Each cause once, deepest first, with the symptoms that it accounts for folded in."""
    found = [
        (result.name, finding)
        for result in results
        for finding in result.findings
        if finding.verdict != "pass"
    ]
    causes: list[Cause] = []
    for check, finding in sorted(found, key=lambda pair: depth_of(pair[1])):
        cause = next((each for each in causes if _accounts_for(each, check, finding.code)), None)
        if cause is None:
            causes.append(cause := Cause(finding=finding, checks=[]))
        if check not in cause.checks:
            cause.checks.append(check)
        if finding.code not in (cause.finding.code, *cause.symptoms):
            cause.symptoms.append(finding.code)
    return causes


def _accounts_for(cause: Cause, check: str, code: str) -> bool:
    root, other = catalogue().get(cause.finding.code), catalogue().get(code)
    if root is None or other is None or root is other:
        return code == cause.finding.code
    return other.symptom in root.explains and (root.everywhere or check in cause.checks)
