"""Ask every pair of values. Record clean refusals, and cover the other pairs without them."""

import anyio.to_thread

from .._support import note_support
from .space import PLAIN, SPACE, Cover, Form
from .trials import FormTrial, Trials
from .writer import Planted

_ROUNDS = 3
_MOST_REFUSALS = 8


async def ask_every_pair(trials: Trials) -> list[FormTrial]:
    """Return the trials that were not refused, and add every value to `serve.supports`."""
    serve, accepted, unanswered = trials.serve, list[FormTrial](), list[FormTrial]()
    cover = Cover(serve.plant.integer(0, 10**9), serve.api)

    async def is_refused(form: Form) -> bool:
        return (await trials.answer(form)).was_refused

    for _ in range(_ROUNDS):
        forms = await anyio.to_thread.run_sync(
            cover.forms_beside, [trial.form for trial in accepted]
        )
        asked = await serve.together(map(trials.answer, forms[: max(0, trials.left // 2)]))
        await trials.require_life(asked)
        # A reply with no answer covers nothing, so the next round asks its pairs again.
        unanswered = [trial for trial in asked if trial.ended_in_thought] if asked else unanswered
        accepted += [trial for trial in asked if not (trial.was_refused or trial.ended_in_thought)]
        refused = [trial for trial in asked if trial.was_refused]
        if not (refused or unanswered):
            break
        while (left := [trial for trial in refused if cover.allows(trial.form)]) and (
            len(cover.refused) < _MOST_REFUSALS and trials.left > 0
        ):
            form = await trials.simplest(_alike(left, accepted), is_refused)
            if form == PLAIN:
                serve.accept(left[0].reply)
                return accepted
            # Keep the values that it needs too, if they were accepted in other combinations.
            alone = not any(trial.form.has_kinds(form.essential) for trial in accepted)
            cover.refused.append(values := form.essential if alone else form.special)
            serve.supports[" + ".join(map(repr, values))] = "refused"

    if unanswered:
        message = f"the cap fell inside the reasoning in {len(unanswered)} forms, such as "
        serve.report("budget-exhausted", f"{message}{unanswered[0].form}", unanswered[0].reply)
    for value in (
        offered_value for offered_value in cover.offered if not PLAIN.has([offered_value])
    ):
        if any(trial.form.has([value]) and trial.reply.ok for trial in accepted):
            serve.supports[repr(value)] = "yes"
    return accepted


async def ask_counted(trials: Trials) -> list[FormTrial]:
    """Ask for the values that only a token count can grade, with content in both spellings."""
    serve = trials.serve
    values = [value for by_name in SPACE.values() for value in by_name.values() if value.counted]
    asked = await serve.together(
        trials.count(PLAIN.with_(value, SPACE["content"][content]), Planted.draw(serve))
        for value in values
        if value.is_in(serve.api)
        for content in ("string", "two-parts")
    )
    for trial in asked:
        if trial.form.is_("content", "string"):
            note_support(serve, repr(trial.form.special[0]), trial.reply)
        if (failure := trial.reply.failure) and not trial.was_refused:
            serve.report("refusal-unclean", f"{failure.message}, with {trial.form}", trial.reply)
    return [candidate for candidate in asked if candidate.reply.ok]


def _alike(refused: list[FormTrial], accepted: list[FormTrial]) -> list[Form]:
    """Return the refused forms that share a value which no accepted one has, or else the first."""
    for value in refused[0].form.special:
        if not any(trial.form.has([value]) for trial in accepted):
            return [trial.form for trial in refused if trial.form.has([value])]
    return [refused[0].form]
