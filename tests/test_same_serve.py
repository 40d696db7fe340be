"""Evals, nights and replicas agree with `Identity.diff` on what makes another serve."""

import pytest

from preflight.evals.evaluation import changes_between
from preflight.evals.reference import declared_changes
from preflight.evidence.evals import Eval
from preflight.evidence.history import History
from preflight.evidence.nightly import Night
from preflight.evidence.run import Identity, Run
from preflight.nightly.changes import NightChanges
from preflight.replicas.differences import differing_fields

USUAL = Identity(engine="vllm", version="1", template_tokens=20)


def result_of(kind, **changes):
    serve = USUAL.model_copy(update=changes)
    return kind.model_construct(tier="fast", base_url="http://a/v1", model="m", serve=serve)


@pytest.mark.parametrize(
    ("changes", "fields", "declared"),
    [
        ({}, [], []),
        ({"version": "2"}, ["version"], ["version"]),
        ({"template_tokens": 21}, ["template_tokens"], []),
        ({"template_tokens": None}, [], []),
    ],
)
def test_every_command_sees_the_same_change(changes, fields, declared):
    then, now = result_of(Eval), result_of(Eval, **changes)
    assert changes_between(then, now) == fields
    assert declared_changes(then, now) == declared
    assert differing_fields([result_of(Run), result_of(Run, **changes)]) == set(fields)
    night = NightChanges(result_of(Night, **changes), result_of(Night), History("fast"))
    assert [change.kind for change in night.changes()] == ["serve"] * len(fields)


def test_a_replica_without_a_token_count_hides_no_other_template():
    runs = [result_of(Run, template_tokens=count) for count in (20, None, 21)]
    assert differing_fields(runs) == {"template_tokens"}
