"""Check that all input reaches the prompt: a longer part must raise the token count to match."""

from dataclasses import replace

from .dimensions import DEFAULT_FORM, DIMENSIONS, Form
from .request import PADDING, Part, PlantedValues, RenderedRequest
from .sender import FormSample, FormSender

_LEAST_TOKENS = len(PADDING.split()) * 2 // 3  # Every tokenizer gives it more.
_BY_DESIGN = "dropped-by-design"


def choose_padded(samples: list[FormSample], most: int) -> list[FormSample]:
    """Return the samples that pair the most parts with the most values, up to `most` of them."""
    untested = {
        index: {
            (part.name, value) for part in sample.rendered.parts for value in sample.form.values
        }
        for index, sample in enumerate(samples)
        if sample.reply.ok
    }
    chosen: list[FormSample] = []
    while untested and len(chosen) < most:
        chosen.append(samples[best := max(untested, key=lambda index: len(untested[index]))])
        tested = untested.pop(best)
        for pairs in untested.values():
            pairs -= tested
    return chosen


class PromptCheck:
    def __init__(self, sender: FormSender) -> None:
        self._sender = sender
        self._serve = sender.serve
        self._padding = 0
        self._lost: dict[Part, list[Form]] = {}
        self._kept: set[Part] = set()

    async def run(self, plain: FormSample, asked: list[FormSample]) -> set[Form]:
        """Return the forms that lost a part which an answer may depend on."""
        sender, serve = self._sender, self._serve
        longer = await sender.count(DEFAULT_FORM, plain.rendered.planted, plain.rendered.parts)
        before, after = plain.reply.prompt_tokens, longer.reply.prompt_tokens
        if not serve.accept(longer.reply, "a longer prompt"):
            return set()
        if not before or not after:
            serve.report("parts-uncounted", "the serve reports no prompt_tokens", plain.reply)
            return set()
        self._padding = after - before
        if self._padding < _LEAST_TOKENS:
            if await sender.check_counts_are_wrong():
                return set()
            self._report(plain.rendered.parts[0], plain, longer, "")
            return {sample.form for sample in asked}
        missing = await serve.together(
            self._missing(sample, sample.rendered.parts) for sample in asked
        )
        if any(missing) and await sender.check_counts_are_wrong():
            return set()
        for sample, count in zip(asked, missing, strict=True):
            if not count:
                self._kept.update(sample.rendered.parts)
        for sample, count in sorted(zip(asked, missing, strict=True), key=lambda pair: pair[1]):
            known = [part for part in sample.rendered.parts if part in self._lost]
            if count and count != len(known):
                known = await self._find(sample, sample.rendered.parts, count)
            for part in known if count else ():
                self._lost.setdefault(part, []).append(sample.form)
        reported = set[str]()
        for part in sorted(self._lost, key=lambda part: part.is_dropped_by_some_makers):
            # The loss of one message explains that of its parts, and often of its neighbours.
            if part.optional or part.code not in reported:
                by_design = await self._is_by_design(part, plain)
                reported.add("" if part.optional or by_design else part.code)
                await self._explain(part, self._lost[part], by_design)
        return {form for part, forms in self._lost.items() if not part.optional for form in forms}

    def may_be_incomplete(self, sample: FormSample) -> bool:
        """Return whether a form that was not padded has a part that other forms lost."""
        return any(part in self._lost and not part.optional for part in sample.rendered.parts)

    async def _missing(self, sample: FormSample, parts: list[Part]) -> int:
        """Make all of these parts longer, and return how many did not raise the count."""
        form, planted = sample.form, sample.rendered.planted
        before = sample.reply.prompt_tokens
        before = before or (await self._sender.count(form, planted)).reply.prompt_tokens
        longer = (await self._sender.count(form, planted, parts)).reply
        if not before or not longer.prompt_tokens:
            return 0
        return max(0, len(parts) - round((longer.prompt_tokens - before) / self._padding))

    async def _find(self, sample: FormSample, parts: list[Part], count: int) -> list[Part]:
        if count >= len(parts):
            return parts
        if not count or self._sender.budget <= 0:
            return []
        suspects = [part for part in parts if part not in self._kept]
        first = suspects if 0 < len(suspects) < len(parts) else parts[: len(parts) // 2]
        in_first = await self._missing(sample, first)
        rest = [part for part in parts if part not in first]
        return await self._find(sample, first, in_first) + await self._find(
            sample, rest, max(0, count - in_first)
        )

    async def _is_by_design(self, part: Part, plain: FormSample) -> bool:
        """DeepSeek 4 drops a developer message only while it thinks. An engine drops it always."""
        thinking_off = DIMENSIONS["thinking"]["off"]
        may_think = self._serve.thinks or DIMENSIONS["thinking"]["on"] not in self._sender.unusable
        if "developer" not in part.name or not may_think:
            return part.is_dropped_by_some_makers
        form = DEFAULT_FORM.with_(DIMENSIONS["system"]["developer"], thinking_off)
        planted = plain.rendered.planted
        short, longer = await self._serve.together(
            self._sender.count(form, planted, padded)
            for padded in ([], RenderedRequest(form, planted).parts[:1])
        )
        before, after = short.reply.prompt_tokens, longer.reply.prompt_tokens
        return bool(before and after and after - before >= self._padding / 2)

    async def _explain(self, part: Part, forms: list[Form], by_design: bool) -> None:
        sender, serve = self._sender, self._serve
        planted, shown = PlantedValues.draw(serve), list[tuple[FormSample, FormSample]]()

        async def is_lost(form: Form) -> bool:
            if part not in RenderedRequest(form, planted).parts:
                return False
            short, longer = await serve.together(
                sender.count(form, planted, padded_parts) for padded_parts in ([], [part])
            )
            before, after = short.reply.prompt_tokens, longer.reply.prompt_tokens
            if lost := bool(before and after and after - before < self._padding / 2):
                shown.append((short, longer))
            return lost

        if part.code == "reasoning-dropped" and not self._keeps_reasoning():
            serve.supports[repr(forms[0]["call-turn"])] = "ignored"
            return
        form = forms[0] if part.optional else await sender.minimize(forms, is_lost)
        if shown or await is_lost(form):
            when = "" if part.optional else f", with {form}"
            self._report(replace(part, code=_BY_DESIGN) if by_design else part, *shown[-1], when)
            for value in form.independent if len(form.independent) == 1 else ():
                serve.supports[repr(value)] = "ignored"

    def _keeps_reasoning(self) -> bool:
        """The template of a model that does not think has no place for it, under any name."""
        return self._serve.thinks or any(part.code == "reasoning-dropped" for part in self._kept)

    def _report(self, part: Part, short: FormSample, longer: FormSample, when: str) -> None:
        counts = f"from {short.reply.prompt_tokens} to {longer.reply.prompt_tokens} tokens"
        proof = f"{len(PADDING.split())} more words there take it {counts}"
        self._serve.expect(
            True, "", expected=f"a longer prompt for more of {part.name}", seen=longer.reply
        )
        self._serve.report(
            part.code,
            f"the prompt lacks {part.name}{when}: {proof}",
            longer.reply,
            short.reply,
            effect="warns" if part.optional else None,
            about=part.name,
        )
