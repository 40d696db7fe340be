from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any

from preflight import Reply, Serve, check

from ._openings import ANY_TEXT, HOT, TOKENS, TOLERATED, TRIES, Sampler, opening, written
from ._support import is_refusal, note_support
from ._tasks import copy_out, count_to, recall

# Each leaves only the likeliest token, at any temperature. The last two are engine-specific.
_NARROW = {"top_p": 0.001, "top_k": 1, "min_p": 1}
_LOWEST_DEFAULT_CAP = 64


class _SettingFailed(Exception):
    """The failure has been reported. If it killed the serve, later settings would be blamed too."""


# Exclusive, because what shares a batch with a request can tip its choices.
@check("sampling", exclusive=True)
async def sampling(serve: Serve) -> None:
    """Sampling varies, stays readable, and follows its settings."""
    prompt = f"Invent the first sentence of a strange story about {serve.plant.words(1)[0]}."
    sampler = Sampler(serve, prompt)
    await sampler.get_past_thinking()
    if all(await serve.together(_varies(sampler, stream) for stream in (False, True))):
        with suppress(_SettingFailed):
            await _follows_settings(sampler)
    elif serve.supports.get("temperature") == "refused":
        serve.skip("the serve refuses a request that sets temperature and top_p")


async def _follows_settings(sampler: Sampler) -> None:
    serve = sampler.serve
    settings: dict[str, dict[str, Any]] = {"greedy": {"temperature": 0}}
    settings |= {key: HOT | {key: value} for key, value in _NARROW.items() if serve.takes(key)}
    if serve.takes("n"):
        await _choices_differ(sampler)
    if serve.takes("frequency_penalty"):
        await _penalises(sampler)
    firsts = {name: await _alone(sampler, name, **fields) for name, fields in settings.items()}
    # Send them together, since a batch of mixed settings takes another path through the sampler.
    parts: list[Awaitable[object]] = [
        _repeats(sampler, name, settings[name], first) for name, first in firsts.items() if first
    ]
    cap = sampler.answer_cap(64)
    parts.append(expect_sampled_answer(serve, thinking=sampler.thinking, max_tokens=cap))
    if serve.api != "messages":  # Messages requires a cap.
        parts.append(_with_no_cap(serve))
    await serve.together(parts)
    if serve.takes("seed"):
        # One request with a seed crashes some builds of vLLM and SGLang.
        await serve.stress("seed", partial(_follows_seed, sampler))
    tried = [*settings, *filter(serve.takes, ["frequency_penalty"])]
    unseen = ", ".join(name for name in tried if name not in serve.supports)
    hidden = f"; its reasoning hid the effect of {unseen}" if unseen else ""
    serve.summarise(f"it varies, stays readable, and follows its settings{hidden}")


async def _follows_seed(sampler: Sampler) -> None:
    settings = HOT | {"seed": sampler.serve.plant.integer(1, 10**6)}
    if first := await _alone(sampler, "seed", **settings):
        await sampler.serve.together(
            [_repeats(sampler, "seed", settings, first), _varies(sampler, stream=False, by="seed")]
        )
        if sampler.telling_words is None and sampler.serve.supports.get("seed") == "yes":
            del sampler.serve.supports["seed"]


async def _alone(sampler: Sampler, setting: str, **fields: Any) -> Reply | None:
    """Send with nothing else in flight, so that a setting which kills the serve can be named."""
    serve, reply = sampler.serve, await sampler.ask("connection-lost", **fields)
    if reply.failure and not is_refusal(reply):
        serve.report(reply.failure.code, f"with {setting} set, {reply}", reply)
        note_support(serve, setting, reply)
        raise _SettingFailed
    return reply if _is_whole(serve, reply, setting) else None


def _is_whole(serve: Serve, reply: Reply, setting: str) -> bool:
    """A clean refusal is a fact about the serve. Any other failure is reported."""
    note_support(serve, setting, reply)
    return not is_refusal(reply) and serve.accept(reply, f"a reply that follows {setting}")


def _ignored(serve: Serve, code: str, setting: str, message: str, *replies: Reply) -> None:
    serve.supports[setting] = "ignored"
    serve.report(code, message, *replies, about=setting)


def _quoted(reply: Reply) -> str:
    return f"the reasoning {reply.reasoning[:120]!r}" if reply.ended_in_thought else str(reply)


async def _varies(sampler: Sampler, stream: bool, by: str = "temperature") -> bool:
    serve = sampler.serve
    for temperature, tokens, tries in [(1, TOKENS, 2), (1.8, 4 * TOKENS, TRIES)]:
        settings: dict[str, Any] = {"temperature": temperature, "top_p": 1}
        words = sampler.fixed_words + tokens // 4
        replies: list[Reply] = []
        for _ in range(tries):
            if by == "seed":
                settings["seed"] = serve.plant.integer(1, 10**6)
            replies.append(reply := await sampler.ask(tokens=tokens, stream=stream, **settings))
            if not _is_whole(serve, reply, by):
                return False
            # Batching alone can change a late word of a greedy reply.
            if opening(reply, words) != opening(replies[0], words):
                return True
    if all(sampled.ended_in_thought for sampled in replies) and sampler.telling_words is None:
        serve.supports.pop(by, None)
        serve.report("budget-exhausted", "sampled replies were alike until the cap fell", *replies)
        return False
    seeds = ", each with a seed of its own," if by == "seed" else ""
    message = f"even at temperature 1.8, all {len(replies)} replies{seeds} were {_quoted(reply)}"
    if len({sampled.raw for sampled in replies}) == 1:
        message += ", with one id and time, as from a response cache"
    _ignored(serve, "sampling-ignored", by, message, *replies)
    return False


async def _repeats(sampler: Sampler, name: str, settings: dict[str, Any], first: Reply) -> None:
    """Check that replies start alike under these settings. Only several different ones fail it."""
    serve, words = sampler.serve, sampler.telling_words
    if words is None:
        serve.supports.pop(name, None)  # They would start alike without the setting too.
        return
    replies = {opening(first, words): first}
    for _ in range(TRIES - 1):
        reply = await sampler.ask(**settings)
        if not _is_whole(serve, reply, name) or opening(reply, words) in replies:
            return
        replies[opening(reply, words)] = reply
    setting = "temperature" if name == "greedy" else name
    quotes = "in their reasoning" if first.reasoning else f"{first}, {reply}"
    seen = f"{TRIES} replies all open differently: {quotes}"
    code = "sampling-ignored" if setting in ("temperature", "top_p") else "setting-ignored"
    _ignored(serve, code, name, f"with {setting} {settings[setting]}, {seen}", *replies.values())


async def _choices_differ(sampler: Sampler) -> None:
    serve, tried = sampler.serve, list[Reply]()
    for _ in range(2):
        if not (reply := await _alone(sampler, "n", n=3, **HOT)):
            return
        tried.append(reply)
        if len(reply.choices) != 3:
            message = f"n is 3, and {len(reply.choices)} came back"
            _ignored(serve, "n-ignored", "n", message, reply)
            return
        if len(set(map(written, reply.choices))) > 1:
            return
    message = f"all 3 choices are {_quoted(tried[0])}, twice over"
    _ignored(serve, "sampling-ignored", "n", message, *tried)


async def _penalises(sampler: Sampler) -> None:
    """Check the penalty. Each repeat of a word costs two more nats, so any model must give way."""
    serve, setting = sampler.serve, "frequency_penalty"
    word = serve.plant.words(1)[0]
    prompt = copy_out(" ".join([word] * 30))
    settings = {"temperature": 0, setting: 2, "max_tokens": sampler.answer_cap(96)}
    if not (reply := await _alone(sampler, setting, prompt=prompt, **settings)):
        return
    if f"{word} " * 25 in reply.text:
        message = f"with frequency_penalty 2, one word came 25 times in a row: {reply}"
        _ignored(serve, "setting-ignored", setting, message, reply)
    elif reply.reasoning and reply.finish_reason == "length":
        del serve.supports[setting]  # The cap ended the copy, and the penalty may not have.


async def expect_sampled_answer(serve: Serve, **options: Any) -> None:
    """Check that sampled text is readable, since greedy requests never run the sampler's code."""
    order, replies = serve.plant.number(), list[Reply]()
    ask = partial(serve.chat, recall(order), tolerate=TOLERATED, **options)
    for _ in range(TRIES + 2):
        replies.append(reply := await ask(temperature=0.8, top_p=0.95))
        if is_refusal(reply) or not serve.accept(reply) or serve.score(reply, contains=order):
            return
    if all(sampled.ended_in_thought and order in sampled.reasoning for sampled in replies):
        serve.report("budget-exhausted", "every sampled reply ended in its reasoning", *replies)
        return
    greedy = await ask(temperature=0)
    message = f"at temperature 0.8, {len(replies)} answers were all wrong, such as {_quoted(reply)}"
    if order in greedy.text:
        serve.report("sampling-garbles", f"{message}; at 0 it is right", reply, greedy)
    elif serve.accept(greedy):
        code = "budget-exhausted" if greedy.ended_in_thought else "model-limit"
        serve.report(code, f"{message}; at 0 it gives {_quoted(greedy)}", reply, greedy)


async def _with_no_cap(serve: Serve) -> None:
    """Send no cap, as most clients do. Streaming lets us abandon a reply that never ends."""
    # A cap that falls inside an ordinary thought leaves the client with no answer at all.
    longest = max(_LOWEST_DEFAULT_CAP, serve.answer_room if serve.thinks else 0)
    reply = await serve.chat(
        f"{count_to(serve.plant.integer(40, 49))} Write out every one of them.",
        stream=True,
        max_tokens=None,
        max_completion_tokens=None,
        hang_up=lambda so_far: len(so_far.delta_times) > longest,
        tolerate=["abandoned", *ANY_TEXT],
    )
    was_cut = reply.ok and serve.accept(reply, "no early cut") and reply.finish_reason == "length"
    written, window = reply.output_tokens or len(reply.delta_times), serve.identity.context_limit
    has_room = window is None or (reply.prompt_tokens or 0) + written < 0.95 * window
    if was_cut and (written <= _LOWEST_DEFAULT_CAP or (reply.ended_in_thought and has_room)):
        serve.report("default-cap-low", f"with no cap set, it was cut at {reply}", reply)
