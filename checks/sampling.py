from typing import Any

from preflight import Reply, Serve, check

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


# Exclusive, because what shares a batch with a request can tip its choices.
@check("sampling", exclusive=True)
async def sampling(serve: Serve) -> None:
    """Sampling varies, stays readable, and follows its settings."""
    prompt = f"Invent the first sentence of a strange story about {serve.plant.words(1)[0]}."
    varies = await serve.together(_varies(serve, prompt, stream) for stream in (False, True))
    if not all(varies):
        return
    narrow = _NARROW | {"seed": serve.plant.integer(1, 10**6)}
    settings: list[dict[str, Any]] = [
        {"temperature": 0},
        *(_HOT | {key: value} for key, value in narrow.items() if serve.takes(key)),
    ]
    parts = [_readable(serve)]
    if serve.api != "messages":  # It has no request without a cap.
        parts.append(_with_no_cap(serve))
    if serve.takes("n"):
        parts.append(_choices_differ(serve, prompt))
    if serve.takes("frequency_penalty"):
        parts.append(_penalises(serve))
    await serve.together([*(_repeats(serve, prompt, each) for each in settings), *parts])
    serve.summarise("it varies, stays readable, and follows its settings")


async def _sample(serve: Serve, prompt: str, **fields: Any) -> Reply:
    # Reasoning opens in much the same way every time.
    thinking = False if serve.thinks else None
    fields.setdefault("max_tokens", _TOKENS)
    return await serve.chat(prompt, thinking=thinking, tolerate=[*_ANY_TEXT, *_REFUSALS], **fields)


def _written(reply: Reply) -> str:
    return reply.reasoning + reply.text


def _opening(reply: Reply, words: int = _OPENING_WORDS) -> tuple[str, ...]:
    return tuple(_written(reply).split()[:words])


def _is_refused(serve: Serve, reply: Reply, setting: str) -> bool:
    """A clean refusal is a fact about the serve. Any other failure is reported."""
    refused = reply.status in (400, 422)
    if reply.status:  # A request that got no answer shows nothing about its setting.
        serve.supports[setting] = "refused" if refused else "yes" if reply.ok else "broken"
    return refused or not serve.accept(reply, f"a reply that follows {setting}")


def _ignored(serve: Serve, code: str, setting: str, message: str, *replies: Reply) -> None:
    serve.supports[setting] = "ignored"
    serve.report(code, message, *replies, about=setting)


async def _varies(serve: Serve, prompt: str, stream: bool) -> bool:
    for temperature, tokens, tries in [(1, _TOKENS, 2), (1.8, 4 * _TOKENS, _TRIES)]:
        settings = {"temperature": temperature, "top_p": 1, "max_tokens": tokens}
        replies: list[Reply] = []
        for _ in range(tries):
            replies.append(reply := await _sample(serve, prompt, stream=stream, **settings))
            if _is_refused(serve, reply, "temperature"):
                return False
            # Batching alone can change a late word of a greedy reply.
            if _opening(reply, tokens // 4) != _opening(replies[0], tokens // 4):
                return True
    message = f"even at temperature 1.8, all {len(replies)} replies were {reply}"
    if len({each.raw for each in replies}) == 1:
        message += ", with one id and time, as from a response cache"
    _ignored(serve, "sampling-ignored", "temperature", message, *replies)
    return False


async def _repeats(serve: Serve, prompt: str, settings: dict[str, Any]) -> None:
    """Under these settings two replies open alike. It takes several, all different, to deny it."""
    setting, value = [(k, v) for k, v in settings.items() if _HOT.get(k) != v][-1]
    name = "greedy" if setting == "temperature" else setting
    replies: dict[tuple[str, ...], Reply] = {}
    for _ in range(_TRIES):
        reply = await _sample(serve, prompt, **settings)
        opening = _opening(reply)
        if _is_refused(serve, reply, name) or opening in replies:
            return
        replies[opening] = reply
    first, second, *_ = replies.values()
    message = f"with {setting} {value}, {_TRIES} replies all open differently: {first}, {second}"
    code = "sampling-ignored" if setting in ("temperature", "top_p") else "setting-ignored"
    _ignored(serve, code, name, message, *replies.values())


async def _choices_differ(serve: Serve, prompt: str) -> None:
    for _ in range(2):
        reply = await _sample(serve, prompt, n=3, **_HOT)
        if _is_refused(serve, reply, "n"):
            return
        if len(reply.choices) != 3:
            _ignored(
                serve,
                "n-ignored",
                "n",
                f"n is 3, and {len(reply.choices)} choices came back",
                reply,
            )
            return
        if len(set(map(_written, reply.choices))) > 1:
            return
    _ignored(serve, "sampling-ignored", "n", f"all 3 choices are {reply}, twice over", reply)


async def _penalises(serve: Serve) -> None:
    """Each repeat of a word costs it two more nats, which no model's certainty outlasts."""
    word = serve.plant.words(1)[0]
    prompt = copy_out(" ".join([word] * 30))
    reply = await _sample(serve, prompt, temperature=0, frequency_penalty=2, max_tokens=96)
    if not _is_refused(serve, reply, "frequency_penalty") and f"{word} " * 25 in reply.text:
        message = f"with frequency_penalty 2, one word came 25 times in a row: {reply}"
        _ignored(serve, "setting-ignored", "frequency_penalty", message, reply)


async def _readable(serve: Serve) -> None:
    """The sampler has its own code, which greedy requests never run."""
    order, replies = serve.plant.number(), []
    for _ in range(_TRIES + 2):
        replies.append(
            reply := await _sample(serve, recall(order), temperature=0.8, top_p=0.95, max_tokens=64)
        )
        if not reply.ok or serve.score(reply, contains=order):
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
