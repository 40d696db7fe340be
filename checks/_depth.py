"""After a miss in a long prompt: is it the depth, the model, or chance?"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from preflight import Reply, Serve, Sized

_SHORT_TOKENS = 256
# A model that is right by chance, at whatever rate, does six right and then three more wrong less
# than once in 300 times.
_SHORT_TRIES = 6
_TRIES = 4
_SEARCH_STEPS = 6
_SEARCH_BUDGET = 6  # In prompts of the full length.
_CLOSE_ENOUGH = 1.15


@dataclass(frozen=True)
class Try:
    prompt: Sized
    reply: Reply
    right: bool

    @property
    def tokens(self) -> int:
        return self.reply.prompt_tokens or self.prompt.tokens


# Sets the task, with fresh values, in a prompt of about this many tokens.
Task = Callable[[int], Awaitable[Try]]


async def short_control(task: Task) -> Try:
    """It is right only if every one of its tries was."""
    for _ in range(_SHORT_TRIES):
        if not (short := await task(_SHORT_TOKENS)).right:
            break
    return short


async def report_breaking_point(serve: Serve, task: Task, short: Try, deep: Try) -> None:
    """For a task whose control was right. A length is named only where its repeats agree."""
    if other := await _exception_to(deep, task, deep.prompt.tokens):
        if other.right:
            serve.detail = (
                f"missed at {deep.tokens:,} tokens, and not every time: no breaking point"
            )
        return
    holds, breaks, budget = short, deep, _SEARCH_BUDGET * deep.tokens
    try:
        for _ in range(_SEARCH_STEPS):
            middle = round((holds.tokens * breaks.tokens) ** 0.5)
            budget -= _TRIES * middle
            if breaks.tokens < holds.tokens * _CLOSE_ENOUGH or budget < 0:
                break
            first = await task(middle)
            if not first.reply.ok or await _exception_to(first, task, middle):
                break
            holds, breaks = (first, breaks) if first.right else (holds, first)
    finally:
        # Running out of time must not lose what has been shown.
        serve.metrics |= {"proven_tokens": holds.tokens, "breaks_by_tokens": breaks.tokens}
        serve.detail = (
            f"right at {holds.tokens:,} tokens and wrong at {breaks.tokens:,}, "
            f"{_TRIES} times of {_TRIES} each"
        )
        serve.report("context-degrades", f"{serve.detail}: {breaks.reply}", breaks.reply)


async def _exception_to(first: Try, task: Task, tokens: int) -> Try | None:
    """A repeat that came out otherwise, or not at all."""
    for _ in range(_TRIES - 1):
        again = await task(tokens)
        if again.right != first.right or not again.reply.ok:
            return again
    return None
