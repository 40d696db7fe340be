"""Size a trace from the serve's KV pool, its window and its speed."""

import random

from ..errors import UsageError
from ..evidence.soak import Sizing, Step
from ..prompts.plant import Filler
from ..prompts.sizer import PromptSizer
from ..send.sender import Sender
from ..send.speed import CHARACTERS_A_TOKEN
from ..wire.protocols.base import CONVERSATION
from .prompts import Prompts

SMALLEST_POOL = 1024
_LONGEST_PROMPT, _LONGEST_ANSWER = 65_536, 4608
# With no window to go by, prompts stay short enough for nearly any serve.
_GUESSED_WINDOW = 4096
# This is room for the template, the later turns of a conversation and a short answer.
_SPARE_TOKENS = 512
_LONGEST_PREFILL_S, _TIMED_TOKENS = 8, 1024
_MOST_ADAPTERS = 4
_SLOW_TOKENS_A_SECOND = 500


async def size_trace(sender: Sender, seed: int, pool_tokens: int | None) -> Sizing:
    target, tier = sender.target, sender.target.tier
    if target.protocol.family != CONVERSATION:
        raise UsageError(f"a soak holds conversations, which the {target.api} API does not")
    memory, limit = await target.memory(), target.identity.context_limit
    # llama.cpp does not report its pool, which is at most a window for each slot.
    pool = pool_tokens or memory.pool_tokens or (memory.slots or 0) * (limit or 0) or None
    promised = None if tier.window_is_a_guess else tier.needle_ctx
    window = limit or promised or _GUESSED_WINDOW
    usable = window - target.thinking_room(window // 2)
    # Unseeded prose is in no cache. Its length suits any window, and shows more than overhead.
    characters = round(min(_TIMED_TOKENS, usable // 4) * CHARACTERS_A_TOKEN)
    prose = Filler(random.Random()).take(characters)
    timed = await sender.ask(target.short_request(prose, max_tokens=1), "speed")
    target.watchdog.speed.note_prefill(timed, timed.seconds)
    speed = target.watchdog.speed.prompt_tokens_a_second
    # A power of two, so that a seed gives the same trace although the measured speed varies.
    in_time = 1 << max(8, int(speed * _LONGEST_PREFILL_S).bit_length() - 1)
    in_pool = max(256, pool // 6) if pool else 8192
    in_window = round(0.9 * (usable - _SPARE_TOKENS))
    longest_answer = (usable if limit or promised else 2 * _GUESSED_WINDOW) - _SPARE_TOKENS // 2
    sample = await PromptSizer(sender).filler(Filler(random.Random(0)), 1000)
    sizing = Sizing(
        pool_tokens=pool,
        block_tokens=memory.block_tokens,
        longest_prompt=max(64, min(_LONGEST_PROMPT, in_time, in_pool, in_window)),
        longest_answer=max(64, min(_LONGEST_ANSWER, longest_answer, (pool or 2**30) * 3 // 4)),
        width=min(8 if speed < _SLOW_TOKENS_A_SECOND else 32, tier.max_concurrency or 32),
        adapters=target.engine.adapters_of(target.model, target.cards)[:_MOST_ADAPTERS],
        characters_a_token=round(len(sample.text) / sample.tokens, 2),
        prompt_tokens_a_second=round(speed, 1) or 0.1,
    )
    await _measure_template(sender, Prompts(target, seed, sizing), sizing)
    return sizing


async def _measure_template(sender: Sender, prompts: Prompts, sizing: Sizing) -> None:
    """Learn the two counts that put the ends of prompts and prefixes at the edge of a block."""
    target = sender.target
    steps = [Step(id=0, conversation=-n, tokens=8, exact=True, stream=False) for n in (1, 2, 3)]
    requests = [prompts.write(step).request for step in steps]
    reply = await sender.ask(requests[0].with_fields({"max_tokens": 1}), "sizing")
    sizing.fixed_tokens = max(0, (reply.prompt_tokens or 0) - steps[0].tokens)
    if target.api == "chat":
        read = [await target.engine.read_prompt(target.client, target.prepare(r)) for r in requests]
        ids = [prompt.token_ids or [] for prompt in read]
        differing = (
            at for at, column in enumerate(zip(*ids, strict=False)) if len(set(column)) > 1
        )
        if header := next(differing, None):
            sizing.header_tokens = header
