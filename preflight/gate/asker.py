"""Build, size, send, record and scan the requests of one check."""

import copy
from collections.abc import Callable, Container, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import anyio

from ..evidence.codes import catalogue
from ..grade.calls import has_call_markup
from ..prompts.sizer import Sized
from ..send.apis import NO_SUCH_ROUTE
from ..send.sample import Sample, Source
from ..send.sender import HangUp
from ..send.target import Target
from ..wire.reply import Problem, Reply
from ..wire.request import Request, Turn, weighed
from ..wire.untrusted import Json, excerpt
from .branches import Branches
from .scorecard import Scorecard
from .session import Session

Prompt = str | Sized | Sequence[Json]
_CHARACTERS_A_TOKEN = 3  # It is low, so that the estimate is high.
_LOWER_CAP = "The serve or its router has a lower token cap, or the window is full. Raise that."


@dataclass(frozen=True)
class RequestOptions:
    """How a check wants a request sent and graded, apart from its fields."""

    thinking: bool | None = None
    tolerate: Container[str] = ()
    hang_up: HangUp | None = None
    ours: bool = True
    may_not_fit: bool = False


class Asker:
    def __init__(self, session: Session, scorecard: Scorecard, *, alone: bool) -> None:
        self.session = session
        self.target = session.target
        self.alone = alone
        self.branches = Branches(scorecard.check, partial(session.plant_for, alone=alone))
        self._scorecard = scorecard
        self._turn = anyio.Lock() if alone else nullcontext()

    def via(self, target: Target) -> "Asker":
        """Return the same check, with its requests sent to another endpoint."""
        routed = copy.copy(self)
        routed.target = target
        return routed

    def write(
        self,
        prompt: Prompt,
        fields: Json,
        system: str | None = None,
        stream: bool = False,
        thinking: bool | None = None,
    ) -> Request:
        prompt = prompt.text if isinstance(prompt, Sized) else prompt
        messages = [Turn("user", prompt).message] if isinstance(prompt, str) else list(prompt)
        if system:
            messages.insert(0, Turn("system", system).message)
        return self.target.request(messages, stream=stream, thinking=thinking, fields=fields)

    async def ask(self, request: Request, options: RequestOptions) -> Reply:
        return (await self._ask(request, options, self._source())).reply

    async def ask_with_room(
        self, write: Callable[[], Request], options: RequestOptions, least: int, length: int | None
    ) -> Reply:
        """Set the cap, and raise it once where the answer did not fit. `length` is the prompt's."""
        target, source, request = self.target, self._source(), write()
        budget = max(target.tier.answer_tokens, least)
        # With no limit in sight, headroom could be what pushes a long prompt over it.
        limit_matters = length is not None and target.identity.context_limit is None
        length = length or _estimate(request.fields)
        if not limit_matters:
            budget = target.token_cap(budget, length, thinks=options.thinking)
        sample = await self._ask(request.with_fields({"max_tokens": budget}), options, source)
        reply = sample.reply
        if not _ran_out(sample):
            return reply

        more = target.token_cap(budget, reply.prompt_tokens or length, thinks=True)
        if not reply.reasoning and (reply.text or reply.calls):
            more = min(more, 2 * budget)  # The reply was cut short. Limit one that rambles.
        if more > budget:
            # Build the request again, since the first reply may have shown that the model thinks.
            request = write().with_fields({"max_tokens": more})
            again = await self._ask(request, replace(options, may_not_fit=True), source)
            if not (again.reply.failure and again.reply.failure.code == "context-too-small"):
                sample, reply = again, again.reply
        if _ran_out(sample):
            spent = f"all {reply.asked.max_tokens:,} tokens were spent before the answer ended"
            fix = None
            if reply.output_tokens and reply.output_tokens < 0.9 * (reply.asked.max_tokens or 0):
                spent = (
                    f"it was cut after {reply.output_tokens:,} of {reply.asked.max_tokens:,} tokens"
                )
                fix = _LOWER_CAP
            written = f": {reply}" if reply.text or reply.calls else ""
            reply.failure = Problem("budget-exhausted", spent + written)
            self._scorecard.report(*reply.failure, reply, fix=fix)
        return reply

    def room(self, prompt_tokens: int) -> int:
        return self.target.token_cap(self.target.tier.answer_tokens, prompt_tokens, thinks=True)

    async def send_body(self, body: Json, api: str, tolerate: Container[str] = ()) -> Reply:
        """Add the tier's sampling and cap. Skip API-specific rules for an API that it omits."""
        usual = self.write([], {"max_tokens": self.room(_estimate(body))})
        client = self.target.client
        prepared = client.prepare_body(client.prepare(usual, api).request | body, api)
        sample = await self._send(prepared, RequestOptions(), self._source())
        if api == self.target.api:
            self._report(sample, RequestOptions(tolerate=tolerate))
        elif sample.reply.status not in NO_SUCH_ROUTE:
            own_rules = {code.name for code in catalogue().values() if code.area == "apis"}
            self._report(sample, RequestOptions(tolerate=own_rules))
        return sample.reply

    async def send_prepared(self, prepared: Reply, hang_up: HangUp | None = None) -> Sample:
        """Send and record a request. The caller reports whatever the sample's problems show."""
        return await self._send(prepared, RequestOptions(hang_up=hang_up), self._source())

    async def fetch(self, path: str, body: Json | None) -> Reply:
        prepared = self.target.client.prepare_route(path, body)
        return (await self._send(prepared, RequestOptions(), self._source())).reply

    def _source(self) -> Source:
        return Source(self._scorecard.check, self.branches.current.next_id(), self.alone)

    async def _ask(self, request: Request, options: RequestOptions, source: Source) -> Sample:
        self._report(sample := await self._send(request, options, source), options)
        return sample

    async def _send(
        self, request: Request | Reply, options: RequestOptions, source: Source
    ) -> Sample:
        sender = self.session.sender.via(self.target)
        async with self._turn:
            return await sender.send(request, source, ours=options.ours, hang_up=options.hang_up)

    def _report(self, sample: Sample, options: RequestOptions) -> None:
        reply, problems = sample.reply, [*sample.problems]
        if thought := reply.reasoning.strip():
            self.target.thinks |= options.thinking is None
            answer_only = reply.finish_reason == "stop" and not reply.text
            is_off = self.target.tier.thinking_mode == "disabled" and not options.thinking
            if is_off and not answer_only:
                seen = f"the model still reasons: {excerpt(thought, 80)!r}"
                problems.append(Problem("thinking-not-disabled", seen))
        for problem in problems:
            is_foreseen = options.may_not_fit and problem.code == "context-too-small"
            if problem.code not in options.tolerate and not is_foreseen:
                self._scorecard.report(*problem, reply)


def _estimate(body: Json) -> int:
    return len(weighed(body)) // _CHARACTERS_A_TOKEN


def _ran_out(sample: Sample) -> bool:
    """Return whether the cap cut the reasoning, a call or JSON, leaving no answer to grade."""
    reply = sample.reply
    if not reply.ok or reply.finish_reason != "length" or sample.faults:
        return False
    in_a_call = reply.calls or has_call_markup(reply.text, reply.asked.tool_names)
    in_json = reply.asked.format and reply.text.startswith(("{", "["))
    return bool(reply.reasoning or in_a_call or in_json or not reply.text)
