"""Check that all of a long input is read, by changing one part of it at a time."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from preflight import Reply, Serve, bisect_length, check

from ._pooled import REFUSALS, apart, ask, least_move

# Where neither the tier nor the serve names a window, the search for one starts here.
_UNDECLARED = 2048
_SHORTEST = 96
_AIM, _STEP, _FULL = 0.97, 0.94, 0.9
_FULL_BY_GUESS = 0.7
# What the query and the special tokens may add to an estimate.
_OVERHEAD = 24
_SIZINGS = 10
_SPECIAL_TOKENS = 4
_EXCESS = 1.25
# A serve that counts too few tokens would have the input grow without end.
_MOST_GROWTH = 2
_PLACES = ("start", "middle", "end")
# Each is this share of the input, so that it moves even the mean of a long one.
_PART = 0.04


class Planted(NamedTuple):
    question: str
    answer: str
    stranger: str


@dataclass
class LengthTrial:
    tokens: int
    # The replies are to the input, its repeat, and each changed version. A failure ends the list.
    replies: list[Reply]

    @property
    def failed(self) -> Reply | None:
        return None if self.replies[-1].ok else self.replies[-1]

    @property
    def counted(self) -> int | None:
        return max(reply.prompt_tokens or 0 for reply in self.replies) or None

    @property
    def unread(self) -> tuple[str, Reply] | None:
        """Return a place where a change makes no difference, and the reply that shows it."""
        plain, again, *changed = self.replies
        least, places = least_move(plain, again), zip(_PLACES, changed, strict=True)
        # The ends come first, since a cut there takes the middle along.
        unread = [(place, reply) for place, reply in places if apart(plain, reply) <= least]
        return min(unread, key=lambda entry: entry[0] == "middle", default=None)

    @property
    def holds(self) -> bool:
        return not (self.failed or self.unread)


@check("long-input", apis=["embeddings", "rerank"], exclusive=True)
async def long_input(serve: Serve) -> None:
    """The start, the middle and the end of an input that fills the window all count."""
    limit = serve.identity.context_limit
    if "needle_ctx" in serve.tier.model_fields_set:
        await _prove(serve, serve.tier.needle_ctx)
    elif limit:
        is_proven = await _prove(serve, min(limit, serve.tier.needle_ctx))
        # The tier does not say that its inputs fit. A reranker may cut at a limit that it reports.
        if is_proven and limit < serve.tier.needle_ctx and serve.api == "embeddings":
            fix = f"Turn truncation off, or keep inputs short and set needle_ctx = {limit}."
            _report_cut(serve, await _try_over(serve, limit), limit, fix)
    else:
        await _explore(serve)


@check("input-overflow", apis=["embeddings", "rerank"], exclusive=True, heavy=True)
async def input_overflow(serve: Serve) -> None:
    """An input over the limit is refused with a 4xx, or else read whole."""
    limit = serve.identity.context_limit
    if limit is None:
        serve.skip("the serve does not tell its context limit")
    trial = await _try_over(serve, limit)
    if refused := trial.failed:
        if (refused.status or 0) >= 500:
            sent = f"about {trial.tokens:,} tokens, against a limit of {limit:,}"
            serve.report("overflow-unclean", f"{sent}, got {refused}", refused)
        [topic] = serve.plant.topics(1)
        serve.accept(await ask(serve, topic.question, topic.passage), "life after it")
        serve.summarise(f"an input over {limit:,} tokens is refused")
    elif trial.holds:
        serve.summarise(f"an input over {limit:,} tokens is read whole")
    else:
        _report_cut(serve, trial, limit)


async def _try_over(serve: Serve, limit: int) -> LengthTrial:
    return await _try(serve, round(limit * _EXCESS) + 64)


def _report_cut(serve: Serve, trial: LengthTrial, limit: int, fix: str | None = None) -> None:
    """Report an input over the limit that was answered, if a part of it was not read."""
    if not trial.failed and (unread := trial.unread):
        sent = f"about {trial.tokens:,} tokens, against a limit of {limit:,}"
        seen = f"HTTP 200 for {sent}, and its {unread[0]} makes no difference"
        # Cohere's API, which rerank servers follow, cuts a document by design.
        effect: Literal["warns"] | None = "warns" if serve.api == "rerank" else None
        serve.report("overflow-accepted", seen, unread[1], trial.replies[0], effect=effect, fix=fix)


async def _prove(serve: Serve, window: int) -> bool:
    trial = await _fill(serve, window)
    tokens = trial.counted or trial.tokens
    if refused := trial.failed:
        seen = f"about {trial.tokens:,} tokens of a window of {window:,}: {refused}"
        if refused.failure and refused.failure.code in REFUSALS:
            serve.report(refused.failure.code, seen, refused)
    elif unread := trial.unread:
        read = await _longest_read(serve, trial.tokens)
        seen = f"the {unread[0]} of about {trial.tokens:,} tokens makes no difference"
        seen += f"; all of about {read:,} does" if read else ""
        code = "input-truncated" if read else "input-unheeded"
        serve.report(code, seen, unread[1], trial.replies[0])
    elif trial.counted and tokens < _FULL * window:
        seen = f"only {tokens:,} tokens of a window of {window:,} were taken"
        serve.report("context-too-small", seen, trial.replies[0])
    else:
        _note_proven(serve, trial)
        await _in_a_list(serve, trial)
        return True
    return False


async def _in_a_list(serve: Serve, trial: LengthTrial) -> None:
    """Try the input in a list, where a serve may cut it shorter or refuse it."""
    plain, again, *_, other_end = trial.replies
    query = str(plain.asked.fields.get("query", ""))
    reply = await ask(serve, query, *plain.asked.inputs, *other_end.asked.inputs)
    if reply.ok and apart(reply, reply) <= least_move(plain, again):
        seen = f"in a list of two, the end of about {trial.tokens:,} tokens makes no difference"
        serve.report("input-truncated", f"{seen}; alone it does", reply, other_end)


async def _fill(serve: Serve, window: int) -> LengthTrial:
    """Fill the window. Sizes are estimates, so repeat a trial that may have missed it."""
    aim, may_grow = _AIM, True
    tokens = aim * window
    # Use one text for all trials, or the counts of a small window vary by more than the steps.
    longest = (await serve.filler(_MOST_GROWTH * window)).text
    planted = _plant(serve)
    for _ in range(_SIZINGS):
        prose = longest[: round(len(longest) * tokens / (_MOST_GROWTH * window))]
        trial = await _try_with(serve, round(tokens), prose, planted)
        counted = trial.counted
        if trial.holds and counted and counted < _FULL * window and may_grow:
            tokens = min(tokens * aim * window / counted, _MOST_GROWTH * window)
            may_grow = tokens < _MOST_GROWTH * window
            continue
        has_room = not trial.failed and counted and counted < window - _SPECIAL_TOKENS
        is_broken = trial.failed and (trial.failed.status or 200) == 200
        is_far_below = tokens * _STEP + _OVERHEAD < _FULL_BY_GUESS * window
        if trial.holds or has_room or is_broken or is_far_below:
            break
        # The step may be too long, so growing back aims at the middle of what counts as full.
        tokens, aim = tokens * _STEP, (1 + _FULL) / 2
    return trial


async def _explore(serve: Serve) -> None:
    """With no declared window, check that an input of any length is read whole or refused."""
    trial = await _try(serve, _UNDECLARED)
    proven = cut = None
    while trial.holds:
        proven = trial
        if trial.tokens >= serve.tier.needle_ctx:
            break
        trial = await _try(serve, min(2 * trial.tokens, serve.tier.needle_ctx))
    while True:
        if not (trial.failed or trial.holds):
            cut = trial
        if proven or trial.tokens <= _SHORTEST:
            break
        trial = await _try(serve, trial.tokens * 2 // 3)
        proven = trial if trial.holds else None
    if cut and (unread := cut.unread):
        seen = f"the {unread[0]} of about {cut.tokens:,} tokens makes no difference"
        seen += f"; all of about {proven.tokens:,} does; no window is declared" if proven else ""
        code = "input-truncated" if proven else "input-unheeded"
        serve.report(code, seen, unread[1], cut.replies[0])
    elif proven:
        _note_proven(serve, proven)
        await _in_a_list(serve, proven)
        seen = f"about {proven.tokens:,} tokens were proven"
        serve.report("window-undeclared", seen, proven.replies[0])
    else:
        serve.accept(trial.replies[-1])


async def _longest_read(serve: Serve, too_long: int) -> int | None:
    async def is_read(tokens: int) -> bool:
        return (await _try(serve, tokens)).holds

    if not await is_read(low := min(_SHORTEST, too_long // 2)):
        return None
    return (await bisect_length(low, too_long, is_read, ratio=1.2))[0]


def _note_proven(serve: Serve, trial: LengthTrial) -> None:
    serve.metrics["proven_tokens"] = tokens = trial.counted or trial.tokens
    serve.summarise(f"all of {'' if trial.counted else 'about '}{tokens:,} tokens count")


def _plant(serve: Serve) -> Planted:
    wanted, other = serve.plant.topics(2)
    return Planted(wanted.question, wanted.passage, other.passage)


async def _try(serve: Serve, tokens: int) -> LengthTrial:
    return await _try_with(serve, tokens, (await serve.filler(tokens)).text, _plant(serve))


async def _try_with(serve: Serve, tokens: int, prose: str, planted: Planted) -> LengthTrial:
    size = min(max(round(len(prose) * _PART), len(planted.answer)), len(prose) // 5)
    answer, stranger = _repeated(planted.answer, size), _repeated(planted.stranger, size)
    half = (len(prose) - len(_PLACES) * size - len(planted.question)) // 2
    trial = LengthTrial(tokens, [])
    for changed in (None, None, *_PLACES):
        start, middle, end = (answer if place == changed else stranger for place in _PLACES)
        text = f"{start} {prose[:half]} {middle} {prose[half : 2 * half]} {end}"
        reply = await ask(serve, planted.question, text)
        trial.replies.append(reply)
        if not reply.ok:
            break
        serve.accept(reply, "numbers for all of the input")
    return trial


def _repeated(sentence: str, characters: int) -> str:
    return " ".join([sentence] * (1 + characters // len(sentence)))[:characters]
