"""What a check is given: a way to ask the serve, and a way to say what it found."""

import copy
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn, TypeVar

import anyio
from pydantic import JsonValue

from ..evidence.codes import Effect, finding
from ..evidence.run import Identity
from ..prompts.sizer import Sized
from ..wire.reply import Problem, Reply
from ..wire.target import Target
from ..wire.untrusted import Json, dumps, excerpt
from .findings import Findings
from .scan import scan
from .scan.calls import declared_tools, has_call_markup
from .scan.text import scan_text
from .session import Session, estimate_tokens

T = TypeVar("T")
Prompt = str | Sized | Sequence[Json]


class SkipCheck(Exception):
    """The check does not apply to this serve."""


class Serve:
    def __init__(self, session: Session, check: str, *, alone: bool = False) -> None:
        target = session.target
        self.tier = target.tier
        self.model = target.model
        self.model_names = target.model_names
        self.plant = session.plant_for(check, alone=alone)
        # True in a failed check's second run, where requests go one at a time.
        self.alone = alone
        self.detail = ""
        self.metrics: dict[str, JsonValue] = {}
        self._session = session
        self._check = check
        self._turn = anyio.Lock() if alone else nullcontext()
        self._findings = Findings(target.engine.name, self.tier.waive, target.client.redact)
        self._scope = anyio.CancelScope()
        self._graded = False
        self._summary = ""

    @property
    def identity(self) -> Identity:
        return self._session.target.identity

    @property
    def thinks(self) -> bool:
        """Whether the model reasons before it answers, in this tier's thinking mode."""
        return self._session.target.thinks

    async def chat(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        stream: bool = False,
        thinking: bool | None = None,
        answer_tokens: int = 0,
        run_to_cap: bool = False,
        tolerate: Collection[str] = (),
        hang_up: Callable[[Reply], bool] | None = None,
        extra_body: Json | None = None,
        **fields: Any,
    ) -> Reply:
        """Ask, record and scan. A fault of the serve becomes a finding, never an exception.

        `fields` go into the request as they are, and so does `extra_body`, whose keys may be
        named like our own arguments. Unless they set a token cap, the answer gets the tier's
        budget (at least `answer_tokens`) and thinking gets headroom on top of it.
        `run_to_cap` has an engine that can do so write on past the answer's end.
        The scan keeps quiet about the codes in `tolerate`.
        """
        if run_to_cap:
            fields |= self._session.target.engine.run_to_cap
        fields |= extra_body or {}
        request = self._request(prompt, system, stream, thinking, fields)
        if fields.keys() & {"max_tokens", "max_completion_tokens"}:
            return await self._exchange(request, thinking, tolerate, hang_up)

        budget = max(self.tier.answer_tokens, answer_tokens)
        length = prompt.tokens if isinstance(prompt, Sized) else estimate_tokens(request)
        # With no limit in sight, headroom could be what pushes a long prompt over it.
        limit_matters = isinstance(prompt, Sized) and self.identity.context_limit is None
        if (self.thinks if thinking is None else thinking) and not limit_matters:
            budget = self._with_headroom(budget, length)
        reply = await self._exchange(request | {"max_tokens": budget}, thinking, tolerate, hang_up)
        if not _ran_out(reply):
            return reply

        more = self._with_headroom(budget, reply.prompt_tokens or length)
        if not reply.reasoning and (reply.text or reply.calls):
            more = min(more, 2 * budget)  # It was cut short. One that rambles must not run long.
        if more > budget:
            request = self._request(prompt, system, stream, thinking, fields) | {"max_tokens": more}
            again = await self._exchange(
                request, thinking, [*tolerate, "context-too-small"], hang_up
            )
            if not (again.failure and again.failure.code == "context-too-small"):
                reply = again
        if _ran_out(reply):
            spent = f"all {reply.request['max_tokens']:,} tokens were spent before the answer ended"
            written = f": {reply}" if reply.text or reply.calls else ""
            reply.failure = Problem("budget-exhausted", spent + written)
            self.report(*reply.failure, reply)
        return reply

    async def both_ways(self, prompt: Prompt, **options: Any) -> list[Reply]:
        """The same request unstreamed and streamed, at once and in that order."""
        return await self.together(
            self.chat(prompt, stream=stream, **options) for stream in (False, True)
        )

    async def together(self, work: Iterable[Awaitable[T]]) -> list[T]:
        """Await all at once, and return the results in order."""
        results: dict[int, T] = {}

        async def collect(index: int, item: Awaitable[T]) -> None:
            results[index] = await item

        async with anyio.create_task_group() as group:
            for index, item in enumerate(work):
                group.start_soon(collect, index, item)
        return [results[index] for index in range(len(results))]

    async def respond(self, request: Json) -> Reply:
        """Send a request to the Responses API. A serve that has none is not reported."""
        budget = self._with_headroom(self.tier.answer_tokens, estimate_tokens(request))
        sampling = self._request("", None, False, None, {}).items()
        shared = {
            k: v for k, v in sampling if k in ("temperature", "top_p", "chat_template_kwargs")
        } | self._session.target.no_cache
        async with self._turn:
            reply = await self._session.respond(
                self._check, shared | {"max_output_tokens": budget} | request, alone=self.alone
            )
        problems = [reply.failure] if reply.failure else scan_text(reply, dumps(request))
        for problem in () if reply.status in (404, 405, 501) else problems:
            self.report(*problem, reply)
        return reply

    async def requests_in_progress(self) -> int | None:
        """How many requests the serve is running or has queued, where it tells."""
        return (await self._session.target.activity()).requests

    async def filler(self, tokens: int) -> Sized:
        """About this much fresh prose."""
        return await self._session.sizer.filler(self.plant.filler(), tokens)

    async def fit(self, write: Callable[[str], str], tokens: int, **fields: Any) -> Sized:
        """The prompt `write(prose)`, with as much prose as brings it to 98-100% of `tokens`."""
        return await self._session.sizer.fit(
            self.plant.filler(),
            tokens,
            write,
            lambda text: self._request(text, None, False, None, fields),
        )

    def expect(
        self,
        holds: object,
        code: str,
        *,
        expected: object,
        seen: object,
        fix: str | None = None,
        about: str = "",
    ) -> bool:
        """Report `code` unless `holds`. A reply that failed has its own finding already."""
        self._graded = True
        if isinstance(seen, Reply) and seen.failure:
            self.report(*seen.failure, seen)
            return False
        if not holds:
            reply = seen if isinstance(seen, Reply) else None
            mode = ", streamed" if reply and reply.streamed else ""
            message = f"expected {expected}, got {excerpt(str(seen))}{mode}"
            self.report(code, message, reply, fix=fix, about=about)
        return bool(holds)

    def accept(self, reply: Reply) -> bool:
        """Count a reply as graded, where the check needs no more than that it came back whole."""
        return self.expect(True, "", expected="", seen=reply)

    def summarise(self, detail: str) -> None:
        """Set the result's line, unless a finding that stands in the way of a pass should be it."""
        self._summary = detail

    def is_clean(self, reply: Reply) -> bool:
        """No finding so far holds this reply against the serve."""
        return not any(map(self._findings.blames, self._session.recorder.ids(reply)))

    def report(
        self,
        code: str,
        message: str,
        *replies: Reply | None,
        effect: Effect | None = None,
        fix: str | None = None,
        about: str = "",
    ) -> None:
        """Record a finding. Those of one code are merged, unless they are `about` other things."""
        self._graded = True
        requests = self._session.recorder.ids(*replies)
        if code == "model-limit" and any(map(self._findings.fails, requests)):
            return  # What the serve did to these replies explains them, and fails the check.
        found = self._findings.add(code, message, requests, effect=effect, fix=fix, about=about)
        if self.alone and found.verdict == "fail":
            self._scope.cancel()  # The question was whether it fails alone too. It does.

    def skip(self, reason: str) -> NoReturn:
        """End the check, because it does not apply to this serve."""
        raise SkipCheck(reason)

    def _via(self, target: Target) -> "Serve":
        """The same check and findings, with its requests sent to another endpoint."""
        routed = copy.copy(self)
        routed._session = copy.copy(self._session)
        routed._session.target = target
        self._graded = True
        return routed

    def _request(
        self, prompt: Prompt, system: str | None, stream: bool, thinking: bool | None, fields: Json
    ) -> Json:
        prompt = prompt.text if isinstance(prompt, Sized) else prompt
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        messages = [{"role": "system", "content": system}, *turns] if system else turns
        return self._session.target.request(
            messages, stream=stream, thinking=thinking, fields=fields
        )

    def _with_headroom(self, budget: int, prompt_tokens: int) -> int:
        wanted = budget + self.tier.reasoning_tokens
        limit = self.identity.context_limit
        # SGLang keeps a few tokens of the window for itself.
        return wanted if limit is None else max(budget, min(wanted, limit - prompt_tokens - 8))

    async def _exchange(
        self,
        request: Json,
        thinking: bool | None,
        tolerate: Collection[str],
        hang_up: Callable[[Reply], bool] | None,
    ) -> Reply:
        async with self._turn:
            reply = await self._session.send(
                self._check, request, alone=self.alone, hang_up=hang_up
            )
        problems = scan(reply, self._session.was_planted)
        if thought := reply.reasoning.strip():
            self._session.target.thinks |= thinking is None
            answer_only = reply.finish_reason == "stop" and not reply.text
            if self.tier.thinking_mode == "disabled" and not thinking and not answer_only:
                seen = f"the model still reasons: {excerpt(thought, 80)!r}"
                problems.append(Problem("thinking-not-disabled", seen))
        for problem in problems:
            if problem.code not in tolerate:
                self.report(*problem, reply)
        return reply


def _ran_out(reply: Reply) -> bool:
    """The cap fell in the reasoning, a call or JSON, so that there is no answer to grade."""
    if not reply.ok or reply.finish_reason != "length":
        return False
    if any(finding(*problem).verdict == "fail" for problem in scan(reply)):
        return False
    in_a_call = reply.calls or has_call_markup(reply.text, declared_tools(reply))
    in_json = reply.request.get("response_format") and reply.text.startswith(("{", "["))
    return bool(reply.reasoning or in_a_call or in_json or not reply.text)
