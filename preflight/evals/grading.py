"""A reply as the answer that is kept of it."""

import math

from ..config.cases import Expectation
from ..evidence.evals import Answer, EvalSample, Position
from ..grade import expectation
from ..wire.reply import Logprob, Reply
from ..wire.untrusted import Json

MOST_POSITIONS = 48
_REFUSING = (400, 404, 413, 422)
# Engines give -9999 and the like for a token that a grammar forbids.
_LEAST_LOGPROB = -60
_TIE = 0.02


def answer_of(sample: EvalSample, reply: Reply) -> Answer:
    if failure := reply.failure:
        refused = reply.status in _REFUSING or failure.code == "context-too-small"
        correct = None if sample.expect is None else False
        return Answer(text=failure.message, error=failure.code, refused=refused, correct=correct)
    return Answer(
        text=reply.text,
        reasoning=reply.reasoning.strip()[:400] if sample.expect is None else "",
        calls=tuple((call.name, call.raw_arguments) for call in reply.calls),
        finish_reason=reply.finish_reason,
        prompt_tokens=reply.prompt_tokens,
        output_tokens=reply.output_tokens,
        correct=None if sample.expect is None else _is_correct(sample.expect, reply),
        vector=reply.vectors[0].as_base64() if reply.vectors else "",
        score=reply.ranking[0].score if reply.ranking else None,
        positions=tuple(map(_position, reply.logprobs[:MOST_POSITIONS])),
    )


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
    """Engines spell a part of a character in their own ways, and alike for different bytes."""
    return "" if "\ufffd" in token else token
