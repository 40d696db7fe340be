"""Grade a reply, and turn it into the answer that an eval keeps."""

import math
from collections.abc import Collection

from ..config.cases import Expectation
from ..evidence.evals import Answer, EvalSample, Position
from ..grade import expectation
from ..grade.loops import RAMBLING
from ..send.sample import Sample
from ..wire.reply import Logprob, Reply
from ..wire.request import ToolCall
from ..wire.untrusted import Json
from .samples import measures_drift

MOST_POSITIONS = 48
_REFUSING = (400, 404, 413, 422)
# Engines give -9999 and the like for a token that a grammar forbids.
_LEAST_LOGPROB = -60
_TIE = 0.02


def answer_of(question: EvalSample, sample: Sample, *, waived: Collection[str] = ()) -> Answer:
    reply = sample.reply
    if failure := reply.failure:
        refused = reply.status in _REFUSING or failure.code == "context-too-small"
        # A refusal is usually the request's own fault.
        is_fault = not refused or failure.code == "tool-parser-missing"
        return Answer(
            text=failure.message,
            error=failure.code,
            refused=refused,
            correct=None if question.expect is None else False,
            streamed=reply.streamed,
            faults={failure.code: failure.message if sample.ours else ""} if is_fault else {},
        )
    excused = {*waived}
    if measures_drift(question):  # Drift falls back on text where logprobs are of no use.
        excused |= {"logprobs-missing", "logprobs-wrong"}
    if reply.api == "completions":  # A base model has no end to stop at.
        excused |= RAMBLING
    return Answer(
        text=reply.text or reply.refusal,
        streamed=reply.streamed,
        faults=_faults(sample, excused),
        reasoning=reply.reasoning.strip()[:400] if question.expect is None else "",
        calls=tuple((call.name, call.raw_arguments) for call in reply.calls),
        finish_reason=reply.finish_reason,
        prompt_tokens=reply.prompt_tokens,
        output_tokens=reply.output_tokens,
        correct=None if question.expect is None else _is_correct(question.expect, reply),
        vector=reply.vectors[0].as_base64() if reply.vectors else "",
        score=reply.ranking[0].score if reply.ranking else None,
        positions=tuple(map(_position, reply.logprobs[:MOST_POSITIONS])),
    )


def regraded(answer: Answer, request: Json) -> Answer:
    """Hold an answer from an older file to the rules, as far as the file has kept the reply."""
    if answer.faults is not None:
        return answer
    if answer.error:
        return answer.model_copy(update={"faults": {} if answer.refused else {answer.error: ""}})
    calls = [ToolCall(f"call-{n}", "function", *call) for n, call in enumerate(answer.calls)]
    reply = Reply(request, content=answer.text, reasoning=answer.reasoning, calls=calls)
    reply.finish_reason = answer.finish_reason
    faults = _faults(Sample(reply, ours=False), {"logprobs-missing"})
    return answer.model_copy(update={"faults": faults})


def _faults(sample: Sample, excused: Collection[str]) -> dict[str, str]:
    """Return the faults by code. A message quotes the reply, so a user's row gets none."""
    found = (fault for fault in sample.faults if fault.code not in excused)
    return {code: message if sample.ours else "" for code, message in found}


def expectation_in(expect: Json) -> Expectation:
    return Expectation.model_validate({k: v for k, v in expect.items() if k != "no_call"})


def _is_correct(expect: Json, reply: Reply) -> bool:
    # Saying nothing would meet every expectation that only forbids.
    if not (reply.text or reply.calls) or (expect.get("no_call") and reply.calls):
        return False
    try:
        return bool(expectation.score(expectation_in(expect), reply))
    except (TimeoutError, RecursionError):
        return False


def _position(entry: Logprob) -> Position:
    chances: dict[str, float] = {}
    for token, logprob in entry.top:
        # Two tokens may have one text, and then they count as one.
        if _whole(token) and _LEAST_LOGPROB < logprob < 0.01:
            chances[token] = chances.get(token, 0) + math.exp(logprob)
    # Under speculation, some builds give one token or all of them a logprob of 0.
    plausible = len(entry.top) > 1 and sum(chances.values()) < 1.05
    top = {token: round(math.log(chance), 4) for token, chance in chances.items() if plausible}
    behind = max((logprob for _, logprob in entry.top), default=0) - entry.logprob
    return Position(token=_whole(entry.token), top=top, greedy=not (top and behind > _TIE))


def _whole(token: str) -> str:
    """Drop a token that is part of a character, since engines spell those ambiguously."""
    return "" if "\ufffd" in token else token
