"""Ask a suite's samples of a serve, and keep its answers."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ..evidence.evals import Answer, EvalSample, Opening
from ..send.sample import Sample
from ..send.sender import Sender
from ..send.substitutes import CACHED, FELL_BACK, uncacheable
from ..send.target import Target
from ..wire.exchange import LOGS_TEXT
from ..wire.reply import Reply
from ..wire.request import Request, Turn
from ..wire.unreachable import UnreachableError
from ..wire.untrusted import Json
from .endings import sample_for_ending, with_ending
from .grading import answer_of
from .samples import measures_drift

_AT_ONCE = 8
# A gateway that refuses 20 logprobs may allow 5.
_LESSER_LOGPROBS: list[Json] = [{"top_logprobs": 5}, {"logprobs": None, "top_logprobs": None}]
_CHARACTERS_A_TOKEN = 2
_ONE_STREAM_IN = 3


class Answerer:
    """Only a serve that is gone raises UnreachableError. Other errors are kept as answers."""

    def __init__(
        self,
        target: Target,
        openings: Mapping[str, Opening],
        answered: Callable[[], None] = lambda: None,
    ) -> None:
        self.target = target
        self._sender = Sender(target)
        self._openings = openings
        self._answered = answered
        self._waived = target.tier.waived_codes
        # These replace a sample's logprob fields once the serve has refused them. A serve may
        # refuse them only in a stream, or only in a stream with tools.
        usual = {} if target.api == "chat" else _LESSER_LOGPROBS[-1]
        self._logprobs = defaultdict[tuple[bool, bool], Json](lambda: usual)

    async def answer(self, samples: Sequence[EvalSample], *, ours: bool = True) -> None:
        """Get every answer that these samples still lack. `ours` is False for a user's file."""
        for repeat in range(max((sample.repeats for sample in samples), default=0)):
            # For drift, the first pass is alone and cold, and the second batched and warm.
            alone = [sample for sample in samples if not sample.answers and measures_drift(sample)]
            await self.answer_once(alone, at_once=1, ours=ours)
            due = [sample for sample in samples if len(sample.answers) == repeat < sample.repeats]
            await self.answer_once(due, ours=ours)

    async def answer_once(
        self, samples: Sequence[EvalSample], at_once: int = _AT_ONCE, *, ours: bool = True
    ) -> None:
        # Samples with the same prefix go in a row, while the serve's cache holds it.
        in_order = sorted(samples, key=lambda sample: sample.opening or "")
        await self._sender.work_through(in_order, partial(self._answer, ours=ours), at_once)

    async def _answer(self, question: EvalSample, *, ours: bool) -> None:
        LOGS_TEXT.set(False)
        answer = await self._ask(question, ours)
        if uncapped := sample_for_ending(question, answer):
            answer = with_ending(answer, await self._ask(uncapped, ours))
        question.answers.append(answer)
        self._answered()

    async def _ask(self, question: EvalSample, ours: bool) -> Answer:
        request = self._request(question, ours)
        sample = await self._sender.send(request, ours=ours)
        if request.top_logprobs and _may_refuse_logprobs(sample.reply):
            sample = await self._ask_for_less(request, ours) or sample
        failure = sample.reply.failure
        if failure and failure.code in (CACHED, FELL_BACK):
            raise UnreachableError(failure)
        answer = answer_of(question, sample, waived=self._waived)
        if failure and not answer.refused:
            await self._sender.require_life()
        return answer

    async def _ask_for_less(self, request: Request, ours: bool) -> Sample | None:
        for fields in _LESSER_LOGPROBS:
            sample = await self._sender.send(request.with_fields(fields), ours=ours)
            if sample.reply.ok:
                self._logprobs[_delivery(request)] = fields
                return sample
        return None

    def _request(self, sample: EvalSample, ours: bool) -> Request:
        fields = {key: value for key, value in sample.request.items() if key != "model"}
        messages, stream = fields.pop("messages"), bool(fields.pop("stream", False))
        if ours and sample.expect is not None:
            # Some faults show only in a stream. Both sides stream the same samples.
            stream = zlib.crc32(sample.id.encode()) % _ONE_STREAM_IN == 0
        opening = self._openings[sample.opening] if sample.opening else Opening()
        if opening.text:
            first = Turn.of(messages[0])
            messages = [Turn(first.role, opening.text + first.text).message, *messages[1:]]
        if opening.tools:
            fields["tools"] = opening.tools
        request = self.target.request(messages, stream=stream, fields=fields)
        if measures_drift(sample):
            request = request.with_fields(self._logprobs[_delivery(request)])
        if request.max_tokens is None:
            answer = sample.answer_tokens or self.target.tier.answer_tokens
            cap = self.target.token_cap(answer, len(request.prompt) // _CHARACTERS_A_TOKEN)
            request = request.with_fields({"max_tokens": cap})
        # Samples are asked again and again, and no response cache may answer for the serve.
        return uncacheable(request)


def _delivery(request: Request) -> tuple[bool, bool]:
    return request.stream, request.stream and bool(request.tools)


def _may_refuse_logprobs(reply: Reply) -> bool:
    """Some serves refuse logprobs in a stream without saying which field they refuse."""
    if reply.failure is None:
        return False
    return "logprob" in reply.failure.message or (reply.asked.stream and reply.status == 400)
