from dataclasses import dataclass

from preflight import Reply, Serve, Sized, check

from ._tasks import expect_whole
from ._window import window_to_prove

_SHALLOWEST = 0.98
_SHORT_TOKENS = 256
_SEARCH_STEPS = 6
_SEARCH_BUDGET = 3  # In prompts of the full length.
_CLOSE_ENOUGH = 1.15


@dataclass(frozen=True)
class Probe:
    prompt: Sized
    reply: Reply
    missing: list[str]

    @property
    def tokens(self) -> int:
        return self.reply.prompt_tokens or self.prompt.tokens

    @property
    def found(self) -> bool:
        return self.reply.ok and not self.missing


@check("needle", heavy=True)
async def needle(serve: Serve) -> None:
    """Numbers planted from the start to the end of a prompt that fills needle_ctx come back."""
    window, limit = window_to_prove(serve), serve.identity.context_limit
    target = window - serve.tier.answer_tokens
    serve.metrics |= {"window": window, "target_tokens": target, "proven_tokens": 0}
    deep = await _probe(serve, target)
    off_target = not _SHALLOWEST * target <= deep.tokens <= target
    estimated = deep.prompt.method == "usage" and not deep.prompt.was_cut(deep.reply)
    if deep.found and off_target and estimated:
        # Only the size was off. This reply has calibrated it.
        deep = await _probe(serve, target * deep.prompt.tokens // deep.tokens)
    serve.metrics |= {"prompt_tokens": deep.tokens, "counted_by": deep.prompt.method}

    if not deep.reply.ok or not expect_whole(serve, deep.prompt, deep.reply):
        return
    if deep.missing:
        await _locate_break(serve, deep)
    elif deep.prompt.method is None and not deep.reply.prompt_tokens:
        serve.report("depth-unproven", "the answer is right, but nothing counts tokens", deep.reply)
    else:
        serve.metrics["proven_tokens"] = deep.tokens
        depth = f"{deep.tokens:,} prompt tokens"
        serve.detail = f"{serve.tier.needles}/{serve.tier.needles} found in {depth}"
        fills = _SHALLOWEST * target <= deep.tokens <= target
        serve.expect(fills, "depth-unproven", expected=f"98-100% of {target:,}", seen=depth)
        holds = limit is None or limit >= window
        serve.expect(holds, "context-too-small", expected=f"a window of {window:,}", seen=limit)


async def _probe(serve: Serve, tokens: int) -> Probe:
    needles = serve.plant.needles(serve.tier.needles)
    prompt = await serve.fit(needles.prompt, tokens)
    reply = await serve.chat(prompt)
    return Probe(prompt, reply, needles.missing_from(reply.text))


async def _locate_break(serve: Serve, deep: Probe) -> None:
    missed = f"missed {', '.join(deep.missing)} in {deep.tokens:,} tokens, and said {deep.reply}"
    # Reported before the search, so that running out of time can't lose it.
    serve.report("needle-missed", missed, deep.reply)
    if serve.alone:
        return
    holds = await _probe(serve, _SHORT_TOKENS)
    if not holds.found:
        serve.detail = (
            f"missed at {deep.tokens:,} tokens and at {holds.tokens:,}: depth is not the cause"
        )
        return
    breaks, budget = deep, _SEARCH_BUDGET * deep.tokens
    for _ in range(_SEARCH_STEPS):
        middle = round((holds.tokens * breaks.tokens) ** 0.5)
        if breaks.tokens < holds.tokens * _CLOSE_ENOUGH or middle > budget:
            break
        budget -= middle
        probe = await _probe(serve, middle)
        if not probe.reply.ok:
            break
        holds, breaks = (probe, breaks) if probe.found else (holds, probe)
    serve.metrics |= {"proven_tokens": holds.tokens, "breaks_by_tokens": breaks.tokens}
    serve.detail = f"right at {holds.tokens:,} tokens, wrong at {breaks.tokens:,}"
    serve.report("context-degrades", f"{serve.detail}: {breaks.reply}", breaks.reply)
