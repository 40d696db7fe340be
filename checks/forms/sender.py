"""Send forms within a budget of requests, and find the values that a failure depends on."""

from collections.abc import Awaitable, Callable, Collection, Container, Iterator
from dataclasses import dataclass, replace

from preflight import Reply, Serve, shrink

from .._counts import counts_hold
from .._support import UNHEARD, is_refusal
from .dimensions import DEFAULT_FORM, DIMENSIONS, Form, Value, minimal_forms
from .request import Part, PlantedValues, RenderedRequest

# A healthy serve gets the first number. The rest is for tracing what was found.
_USUAL_REQUESTS = 250
_MOST_REQUESTS = 420
_ANSWER_TOKENS = 160
_TOKENS_A_KEYWORD = 40
# The longest form, padded, on a tokenizer that is poor at JSON.
LONGEST_PROMPT = 2048


class _EveryCode(Container[str]):
    def __contains__(self, _: object) -> bool:
        return True


class ServeFailed(Exception):
    """The failure has been reported, and more requests would show nothing."""


@dataclass(frozen=True)
class FormSample:
    rendered: RenderedRequest
    reply: Reply

    @property
    def form(self) -> Form:
        return self.rendered.form

    @property
    def was_refused(self) -> bool:
        return is_refusal(self.reply)

    @property
    def ended_in_thought(self) -> bool:
        return all(choice.ended_in_thought for choice in self.reply.choices)


Fails = Callable[[Form], Awaitable[bool]]


class FormSender:
    def __init__(self, serve: Serve) -> None:
        self.serve = serve
        self.budget = _MOST_REQUESTS
        self.counts_are_wrong = False
        # These are the thinking modes and images that the model lacks.
        self.unusable: list[Value] = []
        self._room = (serve.identity.context_limit or serve.tier.needle_ctx) - LONGEST_PROMPT

    @property
    def spare(self) -> int:
        """Return how many more requests a healthy serve may be sent."""
        return self.budget - (_MOST_REQUESTS - _USUAL_REQUESTS)

    async def answer(self, form: Form, planted: PlantedValues | None = None) -> FormSample:
        """Ask for an answer, and report nothing yet: a finding waits until its cause is known."""
        cap = _ANSWER_TOKENS + self.serve.thinking_room(self._room - _ANSWER_TOKENS)
        if form.is_("thinking", "on"):
            cap = max(cap, min(self.serve.answer_room, self._room))
        rendered = RenderedRequest(form, planted or PlantedValues.draw(self.serve))
        return await self._send(rendered, cap + _TOKENS_A_KEYWORD * len(form.keywords))

    async def count(
        self, form: Form, planted: PlantedValues, padded: Collection[Part] = ()
    ) -> FormSample:
        """Send the form only to learn the length of its prompt."""
        counted = form.with_(DIMENSIONS["stream"]["on"]) if form.is_("stream", "bare") else form
        return await self._send(RenderedRequest(counted, planted, padded), 1)

    async def check_counts_are_wrong(self) -> bool:
        """Return whether a low token count is due to the serve's way of counting."""
        self.budget -= 2
        if not await counts_hold(self.serve):
            self.counts_are_wrong = True
            self.serve.report("parts-uncounted", "the serve's prompt_tokens can't be trusted")
        return self.counts_are_wrong

    async def stop_if_serve_is_down(self, asked: list[FormSample]) -> None:
        """Blame errors on the serve, and not on a form, if the plainest request now fails too."""
        failed = [
            sample.reply for sample in asked if sample.reply.failure and not sample.was_refused
        ]
        if failed and not (await self.answer(DEFAULT_FORM)).reply.ok:
            self.serve.accept(min(failed, key=lambda reply: reply.ended_at))
            raise ServeFailed

    async def minimize(
        self, forms: list[Form], fails: Fails, suspects: Collection[Value] = ()
    ) -> Form:
        """Return the simplest form that still fails as the first of `forms` does.

        It first tries the suspected keywords alone, and the values that all the forms share.
        """
        first = forms[0]
        shared = [value for value in first.non_default if all(f.has([value]) for f in forms)]
        guess = next((f for f in minimal_forms(*shared) if first.has(f.non_default)), first)

        def steps(form: Form) -> Iterator[tuple[str, Form]]:
            if self.budget <= 0:
                return
            if form == first and guess.non_default != first.non_default:
                yield "shared", replace(guess, seed=first.seed)
            for keyword in suspects:
                if len(form.keywords) > 1 and form.has([keyword]):
                    yield f"only {keyword!r}", replace(form, keywords=(keyword,))
            if (half := len(form.keywords) // 2) > 1:
                for kept in (form.keywords[:half], form.keywords[half:]):
                    yield f"only {kept}", replace(form, keywords=kept)
            for value in reversed(form.independent):
                yield f"drop {value!r}", form.without(value)
            for value in form.non_default:
                if value.simpler:
                    simpler = form.with_(DIMENSIONS[value.dimension][value.simpler])
                    if not simpler.unsatisfied:
                        yield f"simplify {value!r}", simpler

        return await shrink(first, steps, fails)

    async def trigger(self, form: Form, fails: Fails) -> list[Value]:
        """Return the values that a minimized form needs to fail, default ones included."""
        values = form.distinguishing
        if form.is_("tool-choice", "required", "named"):  # These imply a call.
            values = [value for value in values if value is not DIMENSIONS["task"]["call"]]
        opposites = [DIMENSIONS["thinking"]["off"]] if self.serve.thinks else []
        for opposite in [*opposites, DIMENSIONS["stream"]["on"]]:
            default = DEFAULT_FORM[opposite.dimension]
            is_usable = opposite not in self.unusable
            if form.has([default]) and is_usable and not await fails(form.with_(opposite)):
                values.append(default)
        return values

    async def _send(self, rendered: RenderedRequest, cap: int) -> FormSample:
        self.budget -= 1
        fields = rendered.fields | {"max_tokens": cap}
        stream = bool(fields.pop("stream"))
        reply = await self.serve.chat(
            rendered.messages,
            stream=stream,
            thinking={"on": True, "off": False}.get(rendered.form["thinking"].name),
            tolerate=_EveryCode(),
            extra_body=fields,
        )
        if reply.failure and reply.status in UNHEARD:
            self.serve.accept(reply)
            raise ServeFailed
        return FormSample(rendered, reply)
