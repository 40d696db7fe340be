from typing import Any

from preflight import Reply, Serve, check

from ._counts import HALF_A_CALL, PARSER_ERRORS
from ._tasks import ANY_PROMPT, FIND_ORDER, copy_out, count_to, is_bare, recall

_CAP = 16
# Long enough to pass the cap on any tokenizer, and short enough to end if the cap is ignored.
_COUNT = count_to(40)
_PREFIX_TOKENS = 400
_CALL_TOKENS = 128


@check("limits", apis=ANY_PROMPT)
async def limits(serve: Serve) -> None:
    """Token caps, stop strings, finish reasons and usage are true."""
    caps = filter(serve.takes, ("max_tokens", "max_completion_tokens"))
    stops = (3, 4, 5) if serve.takes("stop") else ()
    _, _, saw_cut_call, *saw_stops = await serve.together(
        [
            serve.together(_cap(serve, field) for field in caps),
            _usage(serve),
            _cut_call(serve),
            *(_stop(serve, offset) for offset in stops),
        ]
    )
    if stops and not any(saw_stops):
        message = "every reply with a stop string ended in its reasoning, and not at that string"
        serve.report("model-limit", message)
    unseen = "" if saw_cut_call else "; no cap could be made to fall inside a call"
    serve.summarise(
        f"caps, {'stop strings, ' if stops else ''}finish reasons and usage are true{unseen}"
    )


async def _cap(serve: Serve, field: str) -> None:
    # Whichever field is not under test is taken out, in case extra_body sets it.
    caps = {"max_tokens": None, "max_completion_tokens": None, field: _CAP}
    prompt, stop = ("1, 2, 3, 4, 5, 6,", ["40"]) if is_bare(serve) else (_COUNT, None)
    for reply in await serve.both_ways(prompt, **caps, **({"stop": stop} if stop else {})):
        tokens = reply.output_tokens
        if not serve.accept(reply, f"a cut at {_CAP} tokens") or reply.finish_reason == "length":
            continue
        if tokens is None and "39" in reply.text:
            serve.report("max-tokens-ignored", f"{field} of {_CAP} did not stop {reply}", reply)
        elif tokens is not None and tokens < _CAP:
            serve.report("model-limit", f"it stopped counting before the cap: {reply}", reply)
        elif serve.is_clean(reply):
            message = f"{field} cut the count short, and finish_reason is {reply.finish_reason!r}"
            serve.report("finish-reason-wrong", message, reply)


async def _stop(serve: Serve, offset: int) -> bool:
    """Try a stop string of several tokens. Return False if the replies show nothing about it."""
    words = serve.plant.words(offset + 5)
    before, stop, after = words[offset - 1], ", ".join(words[offset : offset + 2]), words[-1]
    # With commas, because some models put them into a list that has none.
    listed = ", ".join(words)
    prompt = f"{listed}\n{listed}\n{words[0]}," if is_bare(serve) else copy_out(listed)
    cap = {"max_tokens": 4 * len(words)} if is_bare(serve) else {}
    was_seen = False
    for reply in await serve.both_ways(prompt, stop=[stop], **cap):
        text, half = reply.text.rstrip(","), words[offset]
        serve.accept(reply, f"an end before {stop!r}")
        if reply.ok and reply.reasoning and not text:
            # Stock engines stop in a thought that quotes the list, so that is graded in its place.
            text = reply.reasoning.rstrip(", \n")
            if not text.endswith((before, half)) or stop in text:
                continue
            text = text.rpartition(" ")[2]
        was_seen = True
        if stop in text or (before in text and half not in text and after in text):
            serve.report("stop-ignored", f"{stop!r} did not end {reply}", reply)
        elif text.endswith(half):
            seen = reply if reply.text else "the reasoning"
            serve.report("stop-prefix-leak", f"the start of {stop!r} ends {seen}", reply)
        elif text.endswith(before):
            stopped = reply.finish_reason == "stop"
            serve.expect(stopped, "finish-reason-wrong", expected="'stop'", seen=reply)
        elif reply.ok:
            serve.report("model-limit", f"it never wrote the stop string {stop!r}: {reply}", reply)
    return was_seen


async def _usage(serve: Serve) -> None:
    prefix = await serve.filler(_PREFIX_TOKENS)
    prompt = f"{prefix.text}\n\n{recall(serve.plant.number())}"
    replies = [
        await serve.chat(prompt, stream=stream, max_tokens=1) for stream in (False, False, True)
    ]
    counts = [reply.prompt_tokens for reply in replies if serve.accept(reply, "one token count")]
    if len(counts) == len(replies) and len(set(counts) - {None}) > 1:
        message = "one prompt counts as {} tokens cold, {} warm and {} streamed".format(*counts)
        serve.report("usage-wrong", message, *replies)


async def _cut_call(serve: Serve) -> bool:
    """Cut a call with the cap. Return False if the model's thought kept the cap from the call."""
    if not serve.takes("tools"):
        return True
    text = (await serve.filler(_CALL_TOKENS)).text
    prompt = f'Call find_order with exactly these arguments:\n{{"order_id": "{text}"}}'
    cap = 2 * _CAP
    replies = await serve.both_ways(
        prompt, tools=[FIND_ORDER], max_tokens=cap, tolerate=HALF_A_CALL
    )
    if all(reply.ended_in_thought for reply in replies):
        # A greedy thought comes again at about the same length, though it may also loop.
        greedy: dict[str, Any] = {"tools": [FIND_ORDER], "temperature": 0}
        greedy["tolerate"] = [*HALF_A_CALL, "repetition"]
        whole = await serve.chat(prompt, max_tokens=serve.answer_room, **greedy)
        if not (whole.calls and (whole.output_tokens or 0) > _CALL_TOKENS):
            return False
        cap = (whole.output_tokens or 0) - _CALL_TOKENS // 2
        replies = await serve.both_ways(prompt, max_tokens=cap, **greedy)
    for reply in replies:
        if _hides_its_cut(reply, cap):
            message = f"a call that met its cap of {cap} ends with {reply.finish_reason!r}: {reply}"
            serve.report("tool-cut-hidden", message, reply)
    return not all(reply.ended_in_thought for reply in replies)


def _hides_its_cut(reply: Reply, cap: int) -> bool:
    if reply.failure:
        return reply.failure.code in PARSER_ERRORS
    return (reply.output_tokens or 0) >= cap and reply.finish_reason != "length"
