from preflight.evidence.codes import finding
from preflight.evidence.run import Result
from preflight.gate.diagnosis import diagnose


def causes(*shown):
    findings = [finding(code, "").model_copy(update={"requests": ids}) for code, ids in shown]
    result = Result(name="tool-choice", status="fail", detail="", findings=findings)
    return [(cause.finding.code, cause.symptoms) for cause in diagnose([result])]


def test_an_empty_reply_explains_what_is_missing_from_it():
    found = causes(("tool-choice-ignored", [1]), ("empty-reply", [1]))
    assert found == [("empty-reply", ["tool-choice-ignored"])]


def test_an_empty_reply_does_not_hide_a_fault_of_other_replies():
    found = causes(("tool-choice-ignored", [2]), ("empty-reply", [1]))
    assert found == [("empty-reply", []), ("tool-choice-ignored", [])]
