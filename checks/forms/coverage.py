"""Send the covering forms. Record clean refusals, and cover the rest without those values."""

import anyio.to_thread

from .._support import note_support
from .cover import FormCover
from .dimensions import DEFAULT_FORM, DIMENSIONS, Form, Value
from .request import PlantedValues
from .sender import LONGEST_PROMPT, FormSample, FormSender

_ROUNDS = 3
_MOST_REFUSALS = 12
# Fewer tokens are a placeholder for an image that was ignored.
_FEWEST_IMAGE_TOKENS, _MOST_IMAGE_TOKENS = 16, 1024


async def send_cover(sender: FormSender, plain: FormSample) -> list[FormSample]:
    """Return the samples that were not refused, and add every value to `serve.supports`."""
    serve, accepted, unanswered = sender.serve, list[FormSample](), list[FormSample]()
    sender.unusable = await _unusable_values(sender, plain)
    cover = FormCover(serve.plant.integer(0, 10**9), serve.api, sender.unusable)

    async def is_refused(form: Form) -> bool:
        return (await sender.answer(form)).was_refused

    for _ in range(_ROUNDS):
        covered = [sample.form for sample in accepted]
        forms = await anyio.to_thread.run_sync(cover.missing_forms, covered)
        asked = await serve.together(map(sender.answer, forms[: max(0, sender.budget // 2)]))
        await sender.stop_if_serve_is_down(asked)
        # A reply with no answer covers nothing, so the next round sends its combinations again.
        cut = [
            s for s in asked if s.ended_in_thought and "repetition" not in dict(serve.scan(s.reply))
        ]
        unanswered = cut if asked else unanswered
        accepted += [sample for sample in asked if not (sample.was_refused or sample in cut)]
        refused = [sample for sample in asked if sample.was_refused]
        if not (refused or unanswered):
            break
        while len(cover.refused) < _MOST_REFUSALS and sender.budget > 0:
            if not (unexplained := [sample for sample in refused if cover.allows(sample.form)]):
                break
            form = await sender.minimize(_with_same_suspect(unexplained, accepted), is_refused)
            if not form.non_default:
                serve.accept(unexplained[0].reply)
                return accepted
            # Keep the values that it needs too, if they were accepted in other combinations.
            alone = not any(sample.form.has_kinds(form.independent) for sample in accepted)
            cover.refused.append(values := form.independent if alone else form.non_default)
            serve.supports[" + ".join(map(repr, values))] = "refused"

    if unanswered:
        message = f"the cap fell inside the reasoning in {len(unanswered)} forms, such as "
        serve.report("budget-exhausted", f"{message}{unanswered[0].form}", unanswered[0].reply)
    for value in cover.offered:
        is_answered = any(sample.form.has([value]) and sample.reply.ok for sample in accepted)
        if is_answered and not DEFAULT_FORM.has([value]):
            serve.supports[repr(value)] = "yes"
    return accepted


async def _unusable_values(sender: FormSender, plain: FormSample) -> list[Value]:
    """Return the thinking modes and images that this model lacks, or that fail on their own.

    The checks `reasoning` and `vision` judge those.
    """
    serve = sender.serve

    async def works(value: Value) -> bool:
        reply = (await sender.answer(DEFAULT_FORM.with_(value))).reply
        if serve.scan(reply):
            return False
        if value.dimension == "thinking":
            has_thought = bool(reply.reasoning.strip() or reply.reasoning_tokens)
            return has_thought == (value.name == "on")
        added = (reply.prompt_tokens or 0) - (plain.reply.prompt_tokens or 0)
        window = serve.identity.context_limit or serve.tier.needle_ctx
        return _FEWEST_IMAGE_TOKENS <= added <= min(_MOST_IMAGE_TOKENS, window - LONGEST_PROMPT)

    probed = [value for values in DIMENSIONS.values() for value in values.values() if value.probed]
    usable = await serve.together(map(works, probed))
    return [value for value, is_usable in zip(probed, usable, strict=True) if not is_usable]


async def send_count_only(sender: FormSender) -> list[FormSample]:
    """Send the values that only a token count can grade, with content in both spellings."""
    serve = sender.serve
    values = [value for by_name in DIMENSIONS.values() for value in by_name.values()]
    asked = await serve.together(
        sender.count(
            DEFAULT_FORM.with_(value, DIMENSIONS["content"][content]), PlantedValues.draw(serve)
        )
        for value in values
        if value.count_only and value.is_in(serve.api)
        for content in ("string", "two-parts")
    )
    for sample in asked:
        if sample.form.is_("content", "string"):
            note_support(serve, repr(sample.form.non_default[0]), sample.reply)
        if (failure := sample.reply.failure) and not sample.was_refused:
            serve.report("refusal-unclean", f"{failure.message}, with {sample.form}", sample.reply)
    return [sample for sample in asked if sample.reply.ok]


def _with_same_suspect(refused: list[FormSample], accepted: list[FormSample]) -> list[Form]:
    """Return the refused forms that share a value which no accepted one has, or else the first."""
    for value in refused[0].form.non_default:
        if not any(sample.form.has([value]) for sample in accepted):
            return [sample.form for sample in refused if sample.form.has([value])]
    return [refused[0].form]
