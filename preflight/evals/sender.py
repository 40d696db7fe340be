"""Send samples to a serve, and keep what it answers."""

import random
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import anyio

from ..evidence.evals import EvalSample, Opening
from ..wire.exchange import LOGS_TEXT
from ..wire.reply import Problem, Reply
from ..wire.request import Request, Turn
from ..wire.stand_ins import CACHED, FELL_BACK
from ..wire.target import Target, UnreachableError, fresh_prompt
from ..wire.untrusted import Json
from .endings import sample_for_ending, with_ending
from .grading import answer_of
from .samples import measures_drift

_AT_ONCE = 8
_PROBES = 12
_PROBE_GAP_S = 0.1
_PROBING_S = 5
# A gateway that refuses 20 logprobs may allow 5.
_LESSER_LOGPROBS: list[Json] = [{"top_logprobs": 5}, {"logprobs": None, "top_logprobs": None}]
_CHARACTERS_A_TOKEN = 2
_ONE_STREAM_IN = 3


class SampleSender:
    """Raises UnreachableError once the serve is gone. Any other error is the sample's answer."""

    def __init__(
        self,
        target: Target,
        openings: Mapping[str, Opening],
        answered: Callable[[], None] = lambda: None,
    ) -> None:
        self.target = target
        self.requests = 0
        self._openings = openings
        self._answered = answered
        self._waived = target.tier.waived_codes
        # These replace a sample's logprob fields once the serve has refused them. A serve may
        # refuse them only in a stream, or only in a stream with tools.
        usual = {} if target.api == "chat" else _LESSER_LOGPROBS[-1]
        self._logprobs = defaultdict[tuple[bool, bool], Json](lambda: usual)

    async def answer(self, samples: Sequence[EvalSample], *, ours: bool = True) -> None:
        """Get every answer that these samples still lack. `ours` is False for a user's file."""
        for repeat in range(max((each.repeats for each in samples), default=0)):
            # For drift, the first pass is alone and cold, and the second batched and warm.
            alone = [each for each in samples if not each.answers and measures_drift(each)]
            await self.answer_once(alone, at_once=1, ours=ours)
            due = [sample for sample in samples if len(sample.answers) == repeat < sample.repeats]
            await self.answer_once(due, ours=ours)

    async def answer_once(
        self, samples: Sequence[EvalSample], at_once: int = _AT_ONCE, *, ours: bool = True
    ) -> None:
        # Those of one opening go in a row, while the serve's cache has it.
        queue = iter(sorted(samples, key=lambda each: each.opening or ""))
        async with anyio.create_task_group() as background:
            background.start_soon(self.target.pacer.watch, self.target.activity)
            async with anyio.create_task_group() as group:
                for _ in range(min(at_once, len(samples))):
                    group.start_soon(self._work_through, queue, ours)
            background.cancel_scope.cancel()

    async def _work_through(self, samples: Iterator[EvalSample], ours: bool) -> None:
        LOGS_TEXT.set(False)
        for sample in samples:
            request = self._request(sample, ours)
            reply = await self._ask(request)
            if request.top_logprobs and _may_refuse_logprobs(reply):
                reply = await self._ask_for_less(request) or reply
            if reply.failure and reply.failure.code in (CACHED, FELL_BACK):
                raise UnreachableError(reply.failure)
            answer = answer_of(sample, reply, ours=ours, waived=self._waived)
            if uncapped := sample_for_ending(sample, answer):
                reply = await self._ask(self._request(uncapped, ours))
                answer = with_ending(answer, answer_of(uncapped, reply, waived=self._waived))
            if reply.failure and not answer.refused:
                await self._require_life()
            sample.answers.append(answer)
            self._answered()

    async def _ask(self, request: Request) -> Reply:
        self.requests += 1
        return await self.target.ask(request)

    async def _ask_for_less(self, request: Request) -> Reply | None:
        for fields in _LESSER_LOGPROBS:
            if (reply := await self._ask(request.with_fields(fields))).ok:
                self._logprobs[_delivery(request)] = fields
                return reply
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
            request = request.with_fields({"max_tokens": self._room(request, sample.answer_tokens)})
        # Samples are asked again and again, and no response cache may answer for the serve.
        if isinstance(top_p := request.fields.get("top_p", 1), int | float):
            request = request.with_fields({"top_p": round(top_p * (1 - random.random() / 1e4), 12)})
        return request

    def _room(self, request: Request, answer_tokens: int | None) -> int:
        tier, window = self.target.tier, self.target.identity.context_limit
        answer = answer_tokens or tier.answer_tokens
        room = answer + (tier.reasoning_tokens if self.target.thinks else 0)
        if window:
            room = min(room, window - len(request.prompt) // _CHARACTERS_A_TOKEN)
        return max(room, answer)

    async def _require_life(self) -> None:
        """A serve that fails some requests is graded on them. One that is gone can't be."""
        target, give_up = self.target, anyio.current_time() + _PROBING_S
        for probe in range(_PROBES):
            failure = (await target.ask(target.short_request(fresh_prompt(), max_tokens=1))).failure
            if failure is None:
                return
            if probe and anyio.current_time() > give_up:
                break
            await anyio.sleep(_PROBE_GAP_S)
        assert failure
        gone = f"{target.tier.base_url} stopped answering: {failure.message}"
        is_dead = failure.code in ("unreachable", "connection-lost", "http-error")
        raise UnreachableError(Problem("serve-died" if is_dead else failure.code, gone))


def _delivery(request: Request) -> tuple[bool, bool]:
    return request.stream, request.stream and bool(request.tools)


def _may_refuse_logprobs(reply: Reply) -> bool:
    """Some serves refuse logprobs in a stream without saying which field they refuse."""
    if reply.failure is None:
        return False
    return "logprob" in reply.failure.message or (reply.asked.stream and reply.status == 400)
