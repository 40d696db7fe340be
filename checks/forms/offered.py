"""Ask every pair of values. What the serve cleanly refuses is a fact, and is asked around."""

import anyio.to_thread

from .._support import note_support
from .space import PLAIN, SPACE, Cover, Form
from .trials import Trial, Trials
from .writer import Planted

_ROUNDS = 3
_MOST_REFUSALS = 8


async def ask_every_pair(trials: Trials) -> list[Trial]:
    """The trials that were not refused. `serve.supports` gets a row for every value."""
    serve, accepted, unanswered = trials.serve, list[Trial](), list[Trial]()
    cover = Cover(serve.plant.integer(0, 10**9), serve.api)

    async def is_refused(form: Form) -> bool:
        return (await trials.answer(form)).was_refused

    for _ in range(_ROUNDS):
        forms = await anyio.to_thread.run_sync(cover.forms_beside, [each.form for each in accepted])
        asked = await serve.together(map(trials.answer, forms[: max(0, trials.left // 2)]))
        await trials.require_life(asked)
        # A reply with no answer covers nothing, so the next round asks its pairs again.
        unanswered = [each for each in asked if each.ended_in_thought] if asked else unanswered
        accepted += [each for each in asked if not (each.was_refused or each.ended_in_thought)]
        refused = [each for each in asked if each.was_refused]
        if not (refused or unanswered):
            break
        while (left := [each for each in refused if cover.allows(each.form)]) and (
            len(cover.refused) < _MOST_REFUSALS and trials.left > 0
        ):
            form = await trials.simplest(_alike(left, accepted), is_refused)
            if form == PLAIN:
                serve.accept(left[0].reply)
                return accepted
            # What it needs is kept too, where that was accepted in other company.
            alone = not any(each.form.has_kinds(form.essential) for each in accepted)
            cover.refused.append(values := form.essential if alone else form.special)
            serve.supports[" + ".join(map(repr, values))] = "refused"

    if unanswered:
        message = f"the cap fell inside the reasoning in {len(unanswered)} forms, such as "
        serve.report("budget-exhausted", f"{message}{unanswered[0].form}", unanswered[0].reply)
    for value in (each for each in cover.offered if not PLAIN.has([each])):
        if any(each.form.has([value]) and each.reply.ok for each in accepted):
            serve.supports[repr(value)] = "yes"
    return accepted


async def ask_counted(trials: Trials) -> list[Trial]:
    """The values that only a token count can grade, each with content in both of its spellings."""
    serve = trials.serve
    values = [value for each in SPACE.values() for value in each.values() if value.counted]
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
    return [each for each in asked if each.reply.ok]


def _alike(refused: list[Trial], accepted: list[Trial]) -> list[Form]:
    """The refused forms that share a value which no accepted one has; or else the first."""
    for value in refused[0].form.special:
        if not any(each.form.has([value]) for each in accepted):
            return [each.form for each in refused if each.form.has([value])]
    return [refused[0].form]
