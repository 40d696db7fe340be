"""Which results hold users' prompts, and how such a result reads without them."""

import re
from collections.abc import Iterable
from typing import TypeVar, cast

from .audit import Audit
from .document import Document
from .evals import Comparison, Eval, EvalSample, MayHoldPrompts, SuiteComparison, SuiteResult
from .nightly import Night, Nightly
from .replay import Replay
from .run import Cause, Observation, Run, Runs, check_of

D = TypeVar("D", bound=Document)
# Only its owner may read a file that holds prompts.
PRIVATE_MODE = 0o600
# The check that sends the tier's `cases`.
CASES = "cases"
# A `case-failed` message starts with the case's name and tally, and then quotes the answer.
_TALLY = re.compile(r".*?: \d+ of \d+ passed, and \d+% must", re.DOTALL)
_WITHHELD = "the message is left out, since it quotes one of your cases"


def private_suites(suites: Iterable[SuiteResult | SuiteComparison]) -> list[str]:
    """Return the names of the suites that come from the user's own files."""
    return [suite.name for suite in suites if suite.kind in ("log", "cases")]


def holds_prompts(document: Document) -> bool:
    """Return whether the result holds prompts from the user's files, or answers to them."""
    if isinstance(document, MayHoldPrompts) and document.prompts_hidden:
        return False
    match document:
        case Eval() | Comparison():
            return bool(private_suites(document.suites))
        case Night():
            flipped = private_suites(suite for suite in document.suites if suite.flips)
            return bool(flipped) or any(_quotes_a_case(cause) for cause in document.causes)
        case Run():
            has_run = CASES in map(check_of, document.checks)
            return has_run and bool(document.tier_settings.get(CASES))
        case Replay():
            has_cases = any(check_of(failure.check) == CASES for failure in document.failures)
            return has_cases or document.request is not None
        case Audit():
            return any(fault.quote for fault in document.faults)
        case Nightly() | Runs():
            return any(map(holds_prompts, document.tiers))
    return False


def without_prompts(document: D) -> D:
    """Return a copy that cites each of the user's rows in place of its text."""
    if not holds_prompts(document):
        return document
    copy: Document = document.model_copy(deep=isinstance(document, Night | Run | Replay))
    if isinstance(copy, MayHoldPrompts):
        copy.prompts_hidden = True
    if isinstance(copy, Comparison | Night):
        copy.suites = [*map(_without_answers, copy.suites)]
    match copy:
        case Nightly() | Runs():
            copy = copy.model_copy(update={"tiers": [*map(without_prompts, copy.tiers)]})
        case Eval():
            names = private_suites(copy.suites)
            copy.samples = [_cited(s) if s.suite in names else s for s in copy.samples]
            copy.drop_unused_openings()
        case Night():
            _hide_in_causes(copy.causes)
        case Run():
            _hide_in_run(copy)
        case Replay():
            _hide_in_replay(copy)
        case Audit():
            copy.faults = [fault.model_copy(update={"quote": ""}) for fault in copy.faults]
    return cast(D, copy)


def _without_answers(suite: SuiteComparison) -> SuiteComparison:
    if not private_suites([suite]):
        return suite
    blank = dict.fromkeys(("asked", "expected", "control", "candidate"), "")
    return suite.model_copy(update={"flips": [f.model_copy(update=blank) for f in suite.flips]})


def _cited(sample: EvalSample) -> EvalSample:
    blank = {"text": "", "reasoning": "", "calls": (), "positions": ()}
    return EvalSample(
        suite=sample.suite,
        id=sample.id,
        stratum=sample.stratum,
        request={"messages": [{"role": "user", "content": f"[{sample.suite}: {sample.id}]"}]},
        expect=None if sample.expect is None else {},
        repeats=sample.repeats,
        answers=[answer.model_copy(update=blank) for answer in sample.answers],
    )


def _quotes_a_case(cause: Cause) -> bool:
    """Return whether the cause quotes a case. A cause shows only its first check's messages."""
    return CASES in map(check_of, cause.checks[:1]) and bool(cause.finding.requests)


def _unquoted(message: str) -> str:
    return tally[0] if (tally := _TALLY.match(message)) else _WITHHELD


def _hide_in_causes(causes: list[Cause]) -> None:
    for cause in filter(_quotes_a_case, causes):
        cause.finding.message = _unquoted(cause.finding.message)
        cause.others = [*map(_unquoted, cause.others)]


def _hide_in_run(run: Run) -> None:
    _hide_in_causes(run.causes)
    _hide_in_observations(seen for seen in run.observations if check_of(seen.check) == CASES)
    for result in [*run.results, *(own for replica in run.replicas for own in replica.results)]:
        quoting = [found for found in result.findings if found.requests]
        if check_of(result.name) == CASES and quoting:
            result.detail = _unquoted(result.detail)
            for found in quoting:
                found.message = _unquoted(found.message)
    for sample in run.samples:
        if check_of(sample.check) == CASES:
            sample.expected, sample.expectation, sample.seen = [], {}, ""


def _hide_in_replay(replay: Replay) -> None:
    # A replay's requests do not say which check they came from.
    _hide_in_observations(replay.observations)
    for failure in replay.failures:
        if replay.request:
            failure.finding.message = failure.detail = f"{failure.failed} of {failure.tries} tries"
            failure.example = failure.works = failure.shrunk = None
        elif check_of(failure.check) == CASES:
            failure.finding.message = failure.detail = _unquoted(failure.finding.message)
            failure.example = failure.works = failure.shrunk = None


def _hide_in_observations(observations: Iterable[Observation]) -> None:
    for seen in observations:
        seen.request_excerpt = seen.reply_excerpt = ""
        seen.error = seen.error and seen.error.partition(":")[0]
