from bisect import bisect
from functools import partial
from time import perf_counter

import anyio

from preflight import Reply, Serve, check

from ._tasks import copy_out, count_to

_TOKENS = 300
_NOTICEABLE_S = 0.1
_SAME_READ_S = 0.002
_TICK_S = 0.005
_LUMP_TOKENS = 12  # Speculative decoding accepts fewer than this in one step.
_HELD_SHARE = 0.7
_ABANDONED = 8
_ABANDONED_TOKENS = 1024
_GRACE_S = 2
_DISCONNECT_POLL_S = 4  # SGLang looks for clients that have left only this often.
# What a model writes after it has ended its answer is no fault of the serve's.
_PAST_THE_END = (
    *("repetition", "endless-whitespace", "role-header-leak", "control-token-leak"),
    *("think-tag-leak", "replacement-character", "tokenizer-marks", "cross-request-leak"),
)


@check("stream", exclusive=True, long_prompts=True)
async def stream(serve: Serve) -> None:
    """Chunks arrive as they are made, and abandoned requests don't block the next."""
    last, prose = serve.plant.integer(400, 499), await serve.filler(_TOKENS * 5 // 4)
    # A model may cut a count short with dots, and then gets a text to copy.
    for prompt in (f"{count_to(last)} Write out every one of them.", copy_out(prose.text)):
        # The shortest reply ends just after its first token is made, which no proxy can disguise.
        await serve.chat(prompt, max_tokens=1)
        first_token = await serve.chat(prompt, max_tokens=1)
        if not serve.accept(first_token):
            return
        streamed = await _flows(serve, prompt, first_token.seconds)
        if _is_long(streamed):
            abandon = partial(_lets_go, serve, prompt, first_token.seconds, streamed.seconds)
            await serve.stress("abandoned requests", abandon)
        if _is_long(streamed) or not streamed.ok:
            return
    message = (
        f"it would not write {_TOKENS} tokens, and so short a stream shows nothing: {streamed}"
    )
    serve.report("model-limit", message, streamed)


async def _long_reply(serve: Serve, prompt: str, tokens: int, *, stream: bool) -> Reply:
    return await serve.chat(
        prompt, stream=stream, max_tokens=tokens, run_to_cap=True, tolerate=_PAST_THE_END
    )


def _is_long(reply: Reply) -> bool:
    """Check the text's length too, since tokens after an answer's end may be invisible."""
    written = len(reply.content + reply.reasoning)
    return reply.ok and min(written, reply.output_tokens or written // 3) >= _TOKENS * 2 // 3


async def _flows(serve: Serve, prompt: str, prefill_s: float) -> Reply:
    # One lumpy stream can be a pause of the network, so it takes two.
    for _ in range(2):
        awake_at: list[float] = []
        async with anyio.create_task_group() as clock:
            clock.start_soon(_note_when_awake, awake_at)
            reply = await _long_reply(serve, prompt, _TOKENS, stream=True)
            clock.cancel_scope.cancel()
        decode_s, held_s = reply.seconds - prefill_s, _held_back(reply, prefill_s, awake_at)
        if not _is_long(reply) or held_s < max(2 * _NOTICEABLE_S, _HELD_SHARE * decode_s):
            gap = max(reply.gaps_ms, default=0)
            serve.metrics |= {"chunks": len(reply.delta_times), "largest_gap_ms": round(gap, 1)}
            serve.summarise(f"{len(reply.delta_times)} chunks, at most {gap:.0f} ms apart")
            return reply
    message = f"of {decode_s:.2f} s of decoding, {held_s:.2f} s were waits that ended in a lump"
    serve.report("stream-buffered", message, reply)
    return reply


async def _note_when_awake(times: list[float]) -> None:
    while True:
        times.append(perf_counter())
        await anyio.sleep(_TICK_S)


def _held_back(reply: Reply, prefill_s: float, awake_at: list[float]) -> float:
    """Return the seconds spent in noticeable waits that ended in many tokens at once.

    Tokens also pile up while this process gets no CPU. So a wait counts only up to the last time
    that we slept a whole tick and still found nothing to read.
    """
    lumps: list[tuple[float, int]] = []
    previous = reply.sent_at + prefill_s
    for time in reply.delta_times:
        if not lumps or time - previous > _SAME_READ_S:
            listening_at = awake_at[max(0, bisect(awake_at, time) - 3)]
            lumps.append((listening_at - previous, 0))
        lumps[-1] = (lumps[-1][0], lumps[-1][1] + 1)
        previous = time
    tokens = reply.output_tokens or len(reply.content + reply.reasoning) // 3
    per_delta = tokens / max(1, len(reply.delta_times))
    return sum(
        w for w, deltas in lumps if w >= _NOTICEABLE_S and deltas * per_delta >= _LUMP_TOKENS
    )


async def _lets_go(serve: Serve, prompt: str, prefill_s: float, reply_s: float) -> None:
    was_idle = await serve.requests_in_progress() == 0
    tokens = min(_ABANDONED_TOKENS, serve.tier.needle_ctx // 2)
    with anyio.move_on_after(2 * prefill_s + 3 * _NOTICEABLE_S):
        await serve.together(
            _long_reply(serve, prompt, tokens, stream=index % 2 == 0) for index in range(_ABANDONED)
        )
    after = await serve.chat(prompt, max_tokens=1)
    serve.metrics["after_abandoning_ms"] = round(after.seconds * 1000, 1)
    # Prefills that have begun run to their end, cached or not. Held work outlasts a whole reply.
    if after.ok and after.seconds > _ABANDONED * prefill_s + reply_s + 2 * _GRACE_S:
        # If the serve has other users, or does not report them, their work may be the cause.
        message = f"the next request took {after.seconds:.1f} s, and alone {prefill_s:.2f} s"
        serve.report("abandoned-work-blocks", message, after, effect=None if was_idle else "warns")
    elif was_idle:
        grace_s = _GRACE_S + _DISCONNECT_POLL_S + _ABANDONED * prefill_s
        with anyio.move_on_after(grace_s):
            while await serve.requests_in_progress():
                await anyio.sleep(_NOTICEABLE_S)
            return
        serve.report(
            "abandoned-work-continues", f"requests still run {grace_s:.0f} s after clients left"
        )
