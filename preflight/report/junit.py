"""JUnit XML: a failure is a wrong answer, and an error is a result that proves nothing."""

from xml.etree import ElementTree

from ..evidence.document import Document
from .formats import Report
from .text import printable
from .views import view_of
from .views.model import Case

_TAGS = {"fail": "failure", "inconclusive": "error", "skipped": "skipped", "waived": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="preflight")
    for document in report.parts:
        cases, name = _cases(document), printable(f"{document.tier}.{document.kind}")
        suite = ElementTree.SubElement(root, "testsuite", name=name, tests=str(len(cases)))
        suite.set("timestamp", f"{document.started_at:%Y-%m-%dT%H:%M:%S}")
        suite.set("time", f"{sum(case.seconds for case in cases):.3f}")
        tags = [_TAGS.get(case.status) for case in cases]
        for attribute, counted in _COUNTS.items():
            suite.set(attribute, str(tags.count(counted)))
        replay = printable(report.replay_command(document))
        for case in cases:
            element = ElementTree.SubElement(
                suite,
                "testcase",
                classname=f"{name} {printable(case.replica)}" if case.replica else name,
                name=printable(case.name),
                time=f"{case.seconds:.3f}",
            )
            if tag := _TAGS.get(case.status):
                detail = printable(case.detail)
                told = f"{detail}\nReplay: {replay}" if replay and tag != "skipped" else detail
                ElementTree.SubElement(element, tag, message=detail).text = told
    for attribute in ("tests", *_COUNTS):
        root.set(attribute, str(sum(int(suite.attrib[attribute]) for suite in root)))
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _cases(document: Document) -> list[Case]:
    """Return the test cases, and add one for the verdict if no other case carries it."""
    view = view_of(document)
    cases = [*view.cases, Case("left out", "skipped", view.caveat)] if view.caveat else view.cases
    if any(case.status == document.verdict for case in cases):
        return cases
    against = (note.finding for note in view.notes if note.finding.verdict != "pass")
    detail = "; ".join(f"{found.code}: {found.message}" for found in against)
    return [*cases, Case("verdict", document.verdict, detail)]
