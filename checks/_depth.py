"""Find out whether a miss in a long prompt comes from its length, the model, or chance."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from preflight import Reply, Serve, Sized, bisect_length

_SHORT_TOKENS = 256
# A model that is right by chance, at any rate, gets six right and then three more wrong less than
# once in 300 times.
_SHORT_TRIES = 6
_TRIES = 4
_SEARCH_BUDGET = 6  # The unit is one prompt of the full length.
_CLOSE_ENOUGH = 1.15


@dataclass(frozen=True)
class Try:
    prompt: Sized
    reply: Reply
    right: bool

    @property
    def tokens(self) -> int:
        return self.reply.prompt_tokens or self.prompt.tokens


# A task is asked with fresh values, in a prompt of about this many tokens.
Task = Callable[[int], Awaitable[Try]]


async def short_control(task: Task) -> Try:
    """Run the task on short prompts, and return the first wrong try, or else the last."""
    for _ in range(_SHORT_TRIES):
        if not (short := await task(_SHORT_TOKENS)).right:
            break
    return short


async def report_breaking_point(serve: Serve, task: Task, short: Try, deep: Try) -> None:
    """Report the length at which a task starts to fail, using only lengths whose tries agree."""
    if other := await _exception_to(deep, task, deep.prompt.tokens):
        if other.right:
            serve.detail = (
                f"missed at {deep.tokens:,} tokens, and not every time: no breaking point"
            )
        return
    holds, breaks, budget = short, deep, _SEARCH_BUDGET * deep.tokens

    async def works(tokens: int) -> bool | None:
        nonlocal holds, breaks, budget
        if (budget := budget - _TRIES * tokens) < 0:
            return None
        first = await task(tokens)
        if not first.reply.ok or await _exception_to(first, task, tokens):
            return None
        holds, breaks = (first, breaks) if first.right else (holds, first)
        return first.right

    try:
        await bisect_length(short.tokens, deep.tokens, works, ratio=_CLOSE_ENOUGH)
    finally:
        # Running out of time must not lose what has been shown.
        serve.metrics |= {"proven_tokens": holds.tokens, "breaks_by_tokens": breaks.tokens}
        serve.detail = (
            f"right at {holds.tokens:,} tokens and wrong at {breaks.tokens:,}, "
            f"{_TRIES} times of {_TRIES} each"
        )
        serve.report("context-degrades", f"{serve.detail}: {breaks.reply}", breaks.reply)


async def _exception_to(first: Try, task: Task, tokens: int) -> Try | None:
    """Repeat a try, and return the first repeat that fails or has a different result."""
    for _ in range(_TRIES - 1):
        again = await task(tokens)
        if again.right != first.right or not again.reply.ok:
            return again
    return None
