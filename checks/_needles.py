"""The needle task, and what to make of a miss."""

import re
from functools import partial

from preflight import Serve

from ._depth import Try, report_breaking_point, short_control
from ._tasks import CLOZE_TOKENS, ask_back, is_bare


async def try_needles(serve: Serve, count: int, tokens: int, *, stream: bool = False) -> Try:
    if is_bare(serve):
        return await _try_bare(serve, count, tokens, stream)
    needles = serve.plant.needles(count)
    prompt = await serve.fit(needles.prompt, tokens)
    reply = await serve.chat(prompt, stream=stream)
    serve.score(reply, contains=list(needles.numbers.values()))
    return Try(prompt, reply, reply.ok and not needles.missing_from(reply.text))


async def _try_bare(serve: Serve, count: int, tokens: int, stream: bool) -> Try:
    """Send the same text once for each needle, since a sentence to finish asks for only one."""
    needles = serve.plant.needles(count)
    cues = {f"\n\nThe order number for the {k} is": v for k, v in needles.numbers.items()}
    first = next(iter(cues))
    prompt = await serve.fit(lambda prose: needles.hidden_in(prose) + first, tokens)
    for cue, number in cues.items():
        text = prompt.text.removesuffix(first) + cue
        reply = await serve.chat(text, stream=stream, max_tokens=CLOZE_TOKENS)
        if not serve.score(reply, contains=number):
            return Try(prompt, reply, right=False)
    return Try(prompt, reply, right=True)


async def explain_miss(serve: Serve, count: int, deep: Try) -> None:
    missed = f"not all planted numbers came back from {deep.tokens:,} tokens: {deep.reply}"
    if serve.alone:
        serve.report("needle-missed", missed, deep.reply)
        return
    task = partial(try_needles, serve, count, stream=deep.reply.streamed)
    short = await short_control(task)
    if short.right or not serve.is_clean(short.reply) or not await _can_answer(serve, short):
        serve.report("needle-missed", missed, deep.reply)
        if short.right:
            await report_breaking_point(serve, task, short, deep)
        return
    serve.detail = (
        f"missed at {deep.tokens:,} tokens and at {short.tokens:,}: depth is not the cause"
    )
    fix = (
        f"Turn needles down from {count}: many small models can find only one."
        if count > 1
        else "With needles at 1 there is nothing left to turn down: leave this check out for "
        "this model. One of 1B parameters or more can do it, so check its template and weights."
    )
    message = f"{missed}; nor from {short.tokens:,}: {short.reply}"
    serve.report("model-limit", message, short.reply, fix=fix)
    # A waiver that was written for another check must not pass a window that nobody has seen.
    if "model-limit" in serve.tier.waive:
        serve.report("depth-unproven", missed, deep.reply, fix=fix)


async def _can_answer(serve: Serve, short: Try) -> bool:
    """Try a task that any model can do, since a broken serve fails the control too."""
    tried = re.search(r"\d{6}", short.reply.text)
    if tried and {"smoke", "default", "all"}.isdisjoint(serve.tier.checks):
        return True
    reply = await ask_back(serve, order := serve.plant.number())
    return bool(serve.score(reply, "wrong-answer", contains=order))
