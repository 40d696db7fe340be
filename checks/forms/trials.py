"""Ask in a form, within a budget of requests, and find which of its values a result depends on."""

from collections.abc import Awaitable, Callable, Collection, Container, Iterator
from dataclasses import dataclass

from preflight import Reply, Serve, shrink

from .._counts import counts_hold
from .._support import UNHEARD, is_refusal
from .space import PLAIN, SPACE, Form, simplest_forms, spoken
from .writer import Part, Planted, Written

# The first keeps `--checks all` within 400 requests. The rest is for tracing what was found.
_USUAL_REQUESTS = 166
_MOST_REQUESTS = 260
_ANSWER_TOKENS = 160
# The longest form, padded, on a tokenizer that is poor at JSON.
LONGEST_PROMPT = 2048


class _EveryCode(Container[str]):
    def __contains__(self, _: object) -> bool:
        return True


class ServeFailed(Exception):
    """The failure has been reported, and more requests would show nothing."""


@dataclass(frozen=True)
class FormTrial:
    written: Written
    reply: Reply

    @property
    def form(self) -> Form:
        return self.written.form

    @property
    def was_refused(self) -> bool:
        return is_refusal(self.reply)

    @property
    def ended_in_thought(self) -> bool:
        return all(choice.ended_in_thought for choice in self.reply.choices)


Shows = Callable[[Form], Awaitable[bool]]


class Trials:
    def __init__(self, serve: Serve) -> None:
        self.serve = serve
        self.left = _MOST_REQUESTS
        self.counts_are_wrong = False
        room = (serve.identity.context_limit or serve.tier.needle_ctx) - LONGEST_PROMPT
        self._cap = _ANSWER_TOKENS + serve.thinking_room(room - _ANSWER_TOKENS)

    @property
    def spare(self) -> int:
        """Return how many more requests a healthy serve may be sent."""
        return self.left - (_MOST_REQUESTS - _USUAL_REQUESTS)

    async def answer(self, form: Form, planted: Planted | None = None) -> FormTrial:
        """Ask for an answer, and report nothing yet: a finding waits until its cause is known."""
        return await self._send(Written(form, planted or Planted.draw(self.serve)), self._cap)

    async def count(
        self,
        form: Form,
        planted: Planted,
        padded: Collection[Part] = (),
        *,
        thinking: bool | None = None,
    ) -> FormTrial:
        """Send the form only to learn the length of its prompt."""
        counted = form.with_(SPACE["stream"]["on"]) if form.is_("stream", "bare") else form
        return await self._send(Written(counted, planted, padded), 1, thinking)

    async def doubt_the_counts(self) -> bool:
        """Return whether a low token count is due to the serve's way of counting."""
        self.left -= 2
        if not await counts_hold(self.serve):
            self.counts_are_wrong = True
            self.serve.report("parts-uncounted", "the serve's prompt_tokens can't be trusted")
        return self.counts_are_wrong

    async def require_life(self, asked: list[FormTrial]) -> None:
        """Blame errors on the serve, and not on a form, if the plainest request now fails too."""
        failed = [trial.reply for trial in asked if trial.reply.failure and not trial.was_refused]
        if failed and not (await self.answer(PLAIN)).reply.ok:
            self.serve.accept(min(failed, key=lambda reply: reply.ended_at))
            raise ServeFailed

    async def simplest(self, forms: list[Form], shows: Shows) -> Form:
        """Return the plainest form that still shows what the first of `forms` does."""
        common = [value for value in forms[0].special if all(f.has([value]) for f in forms)]
        guess = next((f for f in simplest_forms(*common) if forms[0].has(f.special)), forms[0])

        def steps(form: Form) -> Iterator[tuple[str, Form]]:
            if self.left <= 0:
                return
            if guess != forms[0]:
                yield "guess", guess
            for value in reversed(form.essential):
                yield f"drop {value.dimension}", form.without(value)
            for value in form.special:
                if (
                    value.like
                    and not (plain := form.with_(SPACE[value.dimension][value.like])).unmet
                ):
                    yield f"simplify {value.dimension}", plain

        return await shrink(forms[0], steps, shows)

    async def conditions(self, form: Form, shows: Shows) -> str:
        """Return the end of a finding's message, for a form that `simplest` returned."""
        said = spoken(form.essential)
        if form.is_("stream", "off") and self.left > 0:
            streamed = form.with_(SPACE["stream"]["on"])
            if not await shows(streamed):
                said = spoken([*form.essential, PLAIN["stream"]])
        return f"; it takes {said}" if said else "; in the plainest request too"

    async def _send(self, written: Written, cap: int, thinking: bool | None = None) -> FormTrial:
        self.left -= 1
        fields = written.fields | {"max_tokens": cap}
        stream = bool(fields.pop("stream"))
        reply = await self.serve.chat(
            written.messages,
            stream=stream,
            thinking=thinking,
            tolerate=_EveryCode(),
            extra_body=fields,
        )
        if reply.failure and reply.status in UNHEARD:
            self.serve.accept(reply)
            raise ServeFailed
        return FormTrial(written, reply)
