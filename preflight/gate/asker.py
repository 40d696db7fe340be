"""One check's requests: each is written, given room to answer in, sent, recorded and scanned."""

import copy
from collections.abc import Callable, Container, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import anyio

from ..evidence.codes import catalogue
from ..grade.calls import has_call_markup
from ..grade.rules import faults, scan
from ..prompts.sizer import Sized
from ..wire.reply import Problem, Reply
from ..wire.request import Request, Turn, weighed
from ..wire.target import Target
from ..wire.untrusted import Json, excerpt
from .branches import Branches
from .recorder import Sender
from .scorecard import Scorecard
from .session import Session

Prompt = str | Sized | Sequence[Json]
_CHARACTERS_A_TOKEN = 3  # Low, so that the estimate is high.
_NO_SUCH_ROUTE = (404, 405, 501)


@dataclass(frozen=True)
class Manner:
    """What a check says of a request, beside what is sent."""

    thinking: bool | None = None
    tolerate: Container[str] = ()
    hang_up: Callable[[Reply], bool] | None = None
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
        """The same check, with its requests sent to another endpoint."""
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

    async def ask(self, request: Request, manner: Manner) -> Reply:
        return await self._ask(request, manner, self._sender())

    async def ask_with_room(
        self, write: Callable[[], Request], manner: Manner, least: int, length: int | None
    ) -> Reply:
        """Set the cap, and raise it once where the answer did not fit. `length` is the prompt's."""
        target, sender, request = self.target, self._sender(), write()
        budget = max(target.tier.answer_tokens, least)
        # With no limit in sight, headroom could be what pushes a long prompt over it.
        limit_matters = length is not None and target.identity.context_limit is None
        length = length or _estimate(request.fields)
        if not limit_matters:
            budget = target.token_cap(budget, length, thinks=manner.thinking)
        reply = await self._ask(request.with_fields({"max_tokens": budget}), manner, sender)
        if not _ran_out(reply, manner.ours):
            return reply

        more = target.token_cap(budget, reply.prompt_tokens or length, thinks=True)
        if not reply.reasoning and (reply.text or reply.calls):
            more = min(more, 2 * budget)  # It was cut short. One that rambles must not run long.
        if more > budget:
            # Written anew, since the first reply may have shown that the model thinks.
            request = write().with_fields({"max_tokens": more})
            again = await self._ask(request, replace(manner, may_not_fit=True), sender)
            if not (again.failure and again.failure.code == "context-too-small"):
                reply = again
        if _ran_out(reply, manner.ours):
            spent = f"all {reply.asked.max_tokens:,} tokens were spent before the answer ended"
            written = f": {reply}" if reply.text or reply.calls else ""
            reply.failure = Problem("budget-exhausted", spent + written)
            self._scorecard.report(*reply.failure, reply)
        return reply

    def room(self, prompt_tokens: int) -> int:
        return self.target.token_cap(self.target.tier.answer_tokens, prompt_tokens, thinks=True)

    async def ask_in_own_words(self, body: Json, api: str, tolerate: Container[str] = ()) -> Reply:
        """With the tier's sampling and budget. Of an API that is not the tier's, less is asked."""
        usual = self.write([], {"max_tokens": self.room(_estimate(body))})
        client = self.target.client
        reply = client.prepare_body(client.prepare(usual, api).request | body, api)
        await self._send(reply, self._sender())
        if api == self.target.api:
            self._scan(reply, Manner(tolerate=tolerate))
        elif reply.status not in _NO_SUCH_ROUTE:
            own_rules = {code.name for code in catalogue().values() if code.area == "apis"}
            self._scan(reply, Manner(tolerate=own_rules))
        return reply

    async def fetch(self, path: str, body: Json | None) -> Reply:
        await self._send(reply := self.target.client.prepare_route(path, body), self._sender())
        return reply

    def _sender(self) -> Sender:
        return Sender(self._scorecard.check, self.branches.current.next_id(), self.alone)

    async def _ask(self, request: Request, manner: Manner, sender: Sender) -> Reply:
        await self._send(reply := self.target.prepare(request), sender, manner.hang_up)
        self._scan(reply, manner)
        return reply

    async def _send(
        self, reply: Reply, sender: Sender, hang_up: Callable[[Reply], bool] | None = None
    ) -> None:
        async with self._turn:
            await self.session.send(reply, sender, self.target, hang_up)

    def _scan(self, reply: Reply, manner: Manner) -> None:
        problems = scan(reply, self.session.was_planted, ours=manner.ours)
        if thought := reply.reasoning.strip():
            self.target.thinks |= manner.thinking is None
            answer_only = reply.finish_reason == "stop" and not reply.text
            is_off = self.target.tier.thinking_mode == "disabled" and not manner.thinking
            if is_off and not answer_only:
                seen = f"the model still reasons: {excerpt(thought, 80)!r}"
                problems.append(Problem("thinking-not-disabled", seen))
        for problem in problems:
            is_foreseen = manner.may_not_fit and problem.code == "context-too-small"
            if problem.code not in manner.tolerate and not is_foreseen:
                self._scorecard.report(*problem, reply)


def _estimate(body: Json) -> int:
    return len(weighed(body)) // _CHARACTERS_A_TOKEN


def _ran_out(reply: Reply, ours: bool) -> bool:
    """The cap fell in the reasoning, a call or JSON, so that there is no answer to grade."""
    if not reply.ok or reply.finish_reason != "length":
        return False
    if faults(reply, ours=ours):
        return False
    in_a_call = reply.calls or has_call_markup(reply.text, reply.asked.tool_names)
    in_json = reply.asked.format and reply.text.startswith(("{", "["))
    return bool(reply.reasoning or in_a_call or in_json or not reply.text)
