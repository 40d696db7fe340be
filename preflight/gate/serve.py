"""What a check is given: a way to ask the serve, and a way to say what it found."""

import inspect
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from pydantic import JsonValue

from ..config.cases import Expectation
from ..evidence.codes import Effect, catalogue
from ..evidence.run import Identity
from ..grade import expectation
from ..grade.expectation import Score
from ..prompts.plant import Plant
from ..prompts.sizer import Sized
from ..send.sample import Sample
from ..wire.engines import UNKNOWN
from ..wire.engines.base import ServedPrompt
from ..wire.reply import Problem, Reply
from ..wire.untrusted import Json, excerpt
from .asker import Asker, Prompt, RequestOptions
from .scorecard import Scorecard

T = TypeVar("T")
_SHORT_REQUEST = 512


class SkipCheck(Exception):
    """The check does not apply to this serve."""


class Serve:
    """The public face of an `Asker` and a `Scorecard`, which do the work."""

    def __init__(self, asker: Asker, scorecard: Scorecard) -> None:
        target = asker.target
        self.tier = target.tier
        self.model = target.model
        self.model_names = target.model_names
        self.api = target.api
        # True in a failed check's second run, where requests go one at a time.
        self.alone = asker.alone
        self.detail = ""
        self.metrics: dict[str, JsonValue] = {}
        # What the serve does with a feature: "yes", "refused", "ignored" or "broken".
        self.supports: dict[str, str] = {}
        self._asker = asker
        self._scorecard = scorecard

    @property
    def identity(self) -> Identity:
        return self._asker.target.identity

    @property
    def thinks(self) -> bool:
        """Return whether the model reasons before it answers, in this tier's thinking mode."""
        return self._asker.target.thinks

    @property
    def answer_room(self) -> int:
        """Return the token cap for a short request, with headroom for thinking."""
        return self._asker.room(_SHORT_REQUEST)

    def thinking_room(self, spare_tokens: int) -> int:
        """Return the tokens to allow for reasoning, out of those that the window can spare."""
        return self._asker.target.thinking_room(spare_tokens)

    def takes(self, field: str) -> bool:
        """Return whether `api`, as this engine serves it, supports this request field."""
        target = self._asker.target
        return field not in target.protocol.lacks | target.engine.lacks

    @property
    def plant(self) -> Plant:
        """Return a source of values from the run's seed. Each item of a `together` has its own."""
        return self._asker.branches.current.plant

    async def chat(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        stream: bool = False,
        thinking: bool | None = None,
        answer_tokens: int = 0,
        run_to_cap: bool = False,
        tolerate: Container[str] = (),
        hang_up: Callable[[Reply], bool] | None = None,
        any_traffic: bool = False,
        extra_body: Json | None = None,
        **fields: Any,
    ) -> Reply:
        """Ask, record and scan. A fault of the serve becomes a finding, never an exception.

        It is written as a chat completion is, and sent by the tier's API. `fields` go into
        the request as they are, and so does `extra_body`, whose keys may be named like our own
        arguments. Unless they set a token cap, the answer gets the tier's budget (at least
        `answer_tokens`) and thinking gets headroom on top of it.
        `run_to_cap` has an engine that can do so write on past the answer's end.
        The scan keeps quiet about the codes in `tolerate`. Set `any_traffic` for a prompt that
        may ask for repetition, a dialogue or a control token, as a user's may.
        """
        asker, options = self._asker, RequestOptions(thinking, tolerate, hang_up, not any_traffic)
        if run_to_cap:
            fields |= asker.target.engine.run_to_cap
        fields |= extra_body or {}
        write = partial(asker.write, prompt, fields, system, stream, thinking)
        if fields.keys() & {"max_tokens", "max_completion_tokens"}:
            return await asker.ask(write(), options)
        length = prompt.tokens if isinstance(prompt, Sized) else None
        return await asker.ask_with_room(write, options, answer_tokens, length)

    async def both_ways(self, prompt: Prompt, **options: Any) -> list[Reply]:
        """Send the request unstreamed and streamed at once. Return the replies in that order."""
        return await self.together(
            self.chat(prompt, stream=stream, **options) for stream in (False, True)
        )

    async def together(self, work: Iterable[Awaitable[T]]) -> list[T]:
        """Await all at once, and return the results in order."""
        return await self._asker.branches.together(work)

    async def stress(self, name: str, part: Callable[[], Awaitable[object]]) -> None:
        """Run a part of the check that could slow or crash the serve, unless that has users.

        Call it while the check has nothing else in flight. Reports list the part by `name`.
        """
        scorecard = self._scorecard
        if self._asker.session.target.pacer.users:
            scorecard.left_out = " and ".join(filter(None, [scorecard.left_out, name]))
            return
        scorecard.findings.part = name
        try:
            await part()
        finally:
            scorecard.findings.part = None

    async def send(
        self, body: Json, *, api: str | None = None, tolerate: Container[str] = ()
    ) -> Reply:
        """Send a body of the serve's `api`, or another, with the tier's model, sampling and cap."""
        return await self._asker.send_body(body, api or self.api, tolerate)

    async def embed(
        self, texts: str | Sequence[str], *, tolerate: Container[str] = (), **fields: Any
    ) -> Reply:
        """Call the embeddings API. The reply's `vectors` are in the order of the texts."""
        given = texts if isinstance(texts, str) else list(texts)
        return await self._pool("embeddings", {"input": given} | fields, tolerate)

    async def rerank(
        self, query: str, documents: Sequence[str], *, tolerate: Container[str] = (), **fields: Any
    ) -> Reply:
        """Call the rerank API. The reply's `ranking` has each result's `document` and `score`."""
        asked = {"query": query, "documents": list(documents)}
        return await self._pool("rerank", asked | fields, tolerate)

    async def fetch(self, path: str, body: Json | None = None) -> Reply:
        """GET any other route of the serve, or POST `body`. It is recorded, and not scanned."""
        if not path.startswith("/"):
            raise ValueError(f"expected a path such as /health or /v1/embeddings, got {path!r}")
        return await self._asker.fetch(path, body)

    async def read_prompt(self, prompt: Prompt, **fields: Any) -> ServedPrompt:
        """Ask for one token, and return all that the serve shows of the prompt that it made.

        So short a reply is not scanned. Pass it to `accept`, which reports one that failed.
        """
        target = self._asker.target
        # Engines' own routes render a prompt as chat does, and other APIs may not.
        engine = target.engine if self.api == "chat" else UNKNOWN
        fields |= engine.return_prompt
        reply = await self.chat(prompt, max_tokens=1, tolerate=catalogue(), **fields)
        served = ServedPrompt(reply)
        if reply.ok:
            with target.watchdog.while_alive():
                served = await engine.read_prompt(target.client, reply)
        # Ids of another length are not those that the model got: a proxy may have changed the chat.
        is_other = served.token_ids and served.tokens not in (None, len(served.token_ids))
        return ServedPrompt(reply) if is_other else served

    async def default_sampling(self) -> dict[str, float]:
        """Return the serve's defaults, as far as it shows them, by generation_config's names."""
        target = self._asker.target
        return await target.engine.default_sampling(target.client, target.card, target.model)

    async def requests_in_progress(self) -> int | None:
        """Return how many requests the serve is running or has queued, if it reports that."""
        return (await self._asker.target.activity()).requests

    async def filler(self, tokens: int) -> Sized:
        """Return fresh prose of about this length."""
        return await self._asker.session.sizer.filler(self.plant.filler(), tokens)

    async def fit(self, write: Callable[[str], str], tokens: int, **fields: Any) -> Sized:
        """Return the prompt `write(prose)`, with enough prose to reach 98-100% of `tokens`."""
        ask = partial(self._asker.write, fields=fields)
        return await self._asker.session.sizer.fit(self.plant.filler(), tokens, write, ask)

    def scan(self, reply: Reply) -> list[Problem]:
        """Return the code and message of each problem in a reply, including tolerated ones."""
        return Sample(reply, was_planted=self._asker.session.was_planted).problems

    def breaches(self, reply: Reply) -> list[Problem]:
        """Return where a reply breaks its request's schemas, tool_choice, stop, n or logprobs."""
        return Sample(reply).breaches

    def score(
        self, reply: Reply, code: str | None = None, *, case: str | None = None, **expected: Any
    ) -> Score:
        """Grade a reply by the keys of a case's `expect`, and report `code` if it falls short.

        Unlike `expect`, this leaves an expectation in the evidence that can be applied again.
        """
        wanted = Expectation(**expected)
        grade = partial(self._scorecard.grade, reply, expectation=wanted, case=case)
        grade(expectation.describe(wanted), held=True)
        score = expectation.score(wanted, reply)
        grade("", held=bool(score))
        if reply.failure:
            self.report(*reply.failure, reply)
        elif code and reply.ended_in_thought:
            self.report("budget-exhausted", "the cap fell inside the reasoning", reply)
        elif code and not score:
            self._report_miss(code, score.lacks, reply)
        return score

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
        if inspect.isawaitable(holds):
            raise TypeError("`holds` was not awaited, and would always be true")
        self._scorecard.has_graded = True
        if isinstance(seen, Reply):
            self._scorecard.grade(seen, str(expected), held=seen.ok and bool(holds))
            if seen.failure:
                self.report(*seen.failure, seen)
                return False
        if not holds:
            self._report_miss(code, expected, seen, fix, about)
        return bool(holds)

    def accept(self, reply: Reply, expected: str = "a whole reply") -> bool:
        """Count a reply as graded. It holds, unless it failed or the check goes on to report it."""
        return self.expect(True, "", expected=expected, seen=reply)

    def summarise(self, detail: str) -> None:
        """Set the result's summary line. A finding that prevents a pass takes precedence."""
        self._scorecard.summary = detail

    def is_clean(self, reply: Reply) -> bool:
        """Return whether no finding so far blames the serve for this reply."""
        return self._scorecard.is_clean(reply)

    def report(
        self,
        code: str,
        message: str,
        *replies: Reply | None,
        effect: Effect | None = None,
        fix: str | None = None,
        about: str = "",
        trigger: str | None = None,
    ) -> None:
        """Record a finding. Those of one code are merged, unless they are `about` other things.

        `trigger` names the features of the request without which the fault does not show.
        """
        # What the serve did to these replies explains them, and fails the check.
        if code != "model-limit" or not self._scorecard.blames_the_serve(*replies):
            self._scorecard.report(
                code, message, *replies, effect=effect, fix=fix, about=about, trigger=trigger
            )

    def skip(self, reason: str) -> NoReturn:
        """End the check, because it does not apply to this serve."""
        raise SkipCheck(reason)

    async def _pool(self, api: str, fields: Json, tolerate: Container[str]) -> Reply:
        asker = self._asker.via(self._asker.target.over(api))
        return await asker.ask(asker.write([], fields), RequestOptions(tolerate=tolerate))

    def _report_miss(
        self, code: str, expected: object, seen: object, fix: str | None = None, about: str = ""
    ) -> None:
        reply = seen if isinstance(seen, Reply) else None
        mode = ", streamed" if reply and reply.streamed else ""
        message = f"expected {expected}, got {excerpt(str(seen))}{mode}"
        self.report(code, message, reply, fix=fix, about=about)


def parts_of(serve: Serve) -> tuple[Asker, Scorecard]:
    """Expose the internals to checks in the core, which need more than a plugin gets."""
    return serve._asker, serve._scorecard
