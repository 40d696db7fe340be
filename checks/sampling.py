from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any

from preflight import Reply, Serve, check

from ._support import is_refusal, note_support
from ._tasks import copy_out, count_to, recall

_TOKENS = 24
_TRIES = 4
_HOT = {"temperature": 1.5, "top_p": 1}
# Each leaves only the likeliest token, however hot the rest is. The last two are engines' own.
_NARROW = {"top_p": 0.001, "top_k": 1, "min_p": 1}
# Batching can tip a close choice either way, so only the first few words are compared.
_OPENING_WORDS = 6
_REFUSALS = ("http-error", "error-inside-200")
# A model that is pushed off its course may write anything.
_ANY_TEXT = (
    *("repetition", "endless-whitespace", "role-header-leak", "control-token-leak", "empty-reply"),
    *("think-tag-leak", "replacement-character", "tokenizer-marks", "answer-in-reasoning"),
)
_LOWEST_DEFAULT_CAP = 64


class _SettingFailed(Exception):
    """It has been reported. If the serve died of it, later settings would share the blame."""


# Exclusive, because what shares a batch with a request can tip its choices.
@check("sampling", exclusive=True)
async def sampling(serve: Serve) -> None:
    """Sampling varies, stays readable, and follows its settings."""
    prompt = f"Invent the first sentence of a strange story about {serve.plant.words(1)[0]}."
    if all(await serve.together(_varies(serve, prompt, stream) for stream in (False, True))):
        with suppress(_SettingFailed):
            await _follows_settings(serve, prompt)


async def _follows_settings(serve: Serve, prompt: str) -> None:
    settings: dict[str, dict[str, Any]] = {"greedy": {"temperature": 0}}
    settings |= {key: _HOT | {key: value} for key, value in _NARROW.items() if serve.takes(key)}
    if serve.takes("n"):
        await _choices_differ(serve, prompt)
    if serve.takes("frequency_penalty"):
        await _penalises(serve)
    firsts = {name: await _alone(serve, name, prompt, **each) for name, each in settings.items()}
    # Together, since a batch of unlike settings takes another path through the sampler.
    parts: list[Awaitable[object]] = [
        _repeats(serve, prompt, name, settings[name], first)
        for name, first in firsts.items()
        if first
    ]
    parts.append(_readable(serve))
    if serve.api != "messages":  # It has no request without a cap.
        parts.append(_with_no_cap(serve))
    await serve.together(parts)
    if serve.takes("seed"):
        # One request with a seed crashes some builds of vLLM and SGLang.
        await serve.stress("seed", partial(_follows_seed, serve, prompt))
    serve.summarise("it varies, stays readable, and follows its settings")


async def _follows_seed(serve: Serve, prompt: str) -> None:
    settings = _HOT | {"seed": serve.plant.integer(1, 10**6)}
    if first := await _alone(serve, "seed", prompt, **settings):
        await serve.together(
            [
                _repeats(serve, prompt, "seed", settings, first),
                _varies(serve, prompt, stream=False, by="seed"),
            ]
        )


async def _sample(serve: Serve, prompt: str, *tolerate: str, **fields: Any) -> Reply:
    # Reasoning opens in much the same way every time.
    thinking = False if serve.thinks else None
    fields.setdefault("max_tokens", _TOKENS)
    tolerated = [*_ANY_TEXT, *_REFUSALS, *tolerate]
    return await serve.chat(prompt, thinking=thinking, tolerate=tolerated, **fields)


async def _alone(serve: Serve, setting: str, prompt: str, **fields: Any) -> Reply | None:
    """With nothing else in flight, so that a setting which kills the serve is named."""
    reply = await _sample(serve, prompt, "connection-lost", **fields)
    if reply.failure and not is_refusal(reply):
        serve.report(reply.failure.code, f"with {setting} set, {reply}", reply)
        note_support(serve, setting, reply)
        raise _SettingFailed
    return reply if _is_whole(serve, reply, setting) else None


def _written(reply: Reply) -> str:
    return reply.reasoning + reply.text


def _opening(reply: Reply, words: int = _OPENING_WORDS) -> tuple[str, ...]:
    return tuple(_written(reply).split()[:words])


def _is_whole(serve: Serve, reply: Reply, setting: str) -> bool:
    """A clean refusal is a fact about the serve. Any other failure is reported."""
    note_support(serve, setting, reply)
    return not is_refusal(reply) and serve.accept(reply, f"a reply that follows {setting}")


def _ignored(serve: Serve, code: str, setting: str, message: str, *replies: Reply) -> None:
    serve.supports[setting] = "ignored"
    serve.report(code, message, *replies, about=setting)


async def _varies(serve: Serve, prompt: str, stream: bool, by: str = "temperature") -> bool:
    for temperature, tokens, tries in [(1, _TOKENS, 2), (1.8, 4 * _TOKENS, _TRIES)]:
        settings = {"temperature": temperature, "top_p": 1, "max_tokens": tokens}
        replies: list[Reply] = []
        for _ in range(tries):
            if by == "seed":
                settings["seed"] = serve.plant.integer(1, 10**6)
            replies.append(reply := await _sample(serve, prompt, stream=stream, **settings))
            if not _is_whole(serve, reply, by):
                return False
            # Batching alone can change a late word of a greedy reply.
            if _opening(reply, tokens // 4) != _opening(replies[0], tokens // 4):
                return True
    seeds = ", each with a seed of its own," if by == "seed" else ""
    message = f"even at temperature 1.8, all {len(replies)} replies{seeds} were {reply}"
    if len({each.raw for each in replies}) == 1:
        message += ", with one id and time, as from a response cache"
    _ignored(serve, "sampling-ignored", by, message, *replies)
    return False


async def _repeats(
    serve: Serve, prompt: str, name: str, settings: dict[str, Any], first: Reply
) -> None:
    """Under these settings two replies open alike. It takes several, all different, to deny it."""
    replies = {_opening(first): first}
    for _ in range(_TRIES - 1):
        reply = await _sample(serve, prompt, **settings)
        opening = _opening(reply)
        if not _is_whole(serve, reply, name) or opening in replies:
            return
        replies[opening] = reply
    setting = "temperature" if name == "greedy" else name
    seen = f"{_TRIES} replies all open differently: {first}, {reply}"
    code = "sampling-ignored" if setting in ("temperature", "top_p") else "setting-ignored"
    _ignored(serve, code, name, f"with {setting} {settings[setting]}, {seen}", *replies.values())


async def _choices_differ(serve: Serve, prompt: str) -> None:
    tried: list[Reply] = []
    for _ in range(2):
        if not (reply := await _alone(serve, "n", prompt, n=3, **_HOT)):
            return
        tried.append(reply)
        if len(reply.choices) != 3:
            message = f"n is 3, and {len(reply.choices)} came back"
            _ignored(serve, "n-ignored", "n", message, reply)
            return
        if len(set(map(_written, reply.choices))) > 1:
            return
    _ignored(serve, "sampling-ignored", "n", f"all 3 choices are {tried[0]}, twice over", *tried)


async def _penalises(serve: Serve) -> None:
    """Each repeat of a word costs it two more nats, which no model's certainty outlasts."""
    word = serve.plant.words(1)[0]
    prompt = copy_out(" ".join([word] * 30))
    settings = {"temperature": 0, "frequency_penalty": 2, "max_tokens": 96}
    reply = await _alone(serve, "frequency_penalty", prompt, **settings)
    if reply and f"{word} " * 25 in reply.text:
        message = f"with frequency_penalty 2, one word came 25 times in a row: {reply}"
        _ignored(serve, "setting-ignored", "frequency_penalty", message, reply)


async def _readable(serve: Serve) -> None:
    """The sampler has its own code, which greedy requests never run."""
    order, replies = serve.plant.number(), []
    for _ in range(_TRIES + 2):
        replies.append(
            reply := await _sample(serve, recall(order), temperature=0.8, top_p=0.95, max_tokens=64)
        )
        if is_refusal(reply) or not serve.accept(reply) or serve.score(reply, contains=order):
            return
    greedy = await _sample(serve, recall(order), temperature=0, max_tokens=64)
    if order in greedy.text:
        message = f"at temperature 0.8, {len(replies)} answers were all wrong, such as {reply}"
        serve.report("sampling-garbles", f"{message}; at 0 it is right", reply, greedy)


async def _with_no_cap(serve: Serve) -> None:
    """Most clients set none. It is streamed, so that a reply with no end can be left."""
    reply = await serve.chat(
        f"{count_to(serve.plant.integer(40, 49))} Write out every one of them.",
        stream=True,
        max_tokens=None,
        max_completion_tokens=None,
        hang_up=lambda so_far: len(so_far.delta_times) > _LOWEST_DEFAULT_CAP,
        tolerate=["abandoned", *_ANY_TEXT],
    )
    was_cut = reply.ok and serve.accept(reply, "no early cut") and reply.finish_reason == "length"
    if was_cut and (reply.output_tokens or len(reply.delta_times)) <= _LOWEST_DEFAULT_CAP:
        serve.report("default-cap-low", f"with no cap set, it was cut at {reply}", reply)
