"""Measure whether each turn reuses the last one's prompt, and find what keeps it from doing so."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import takewhile

import orjson

from ..wire.reply import Reply
from ..wire.untrusted import dumps
from .derive import plain_profile, shared_length
from .history import Loss, rendered_prompt
from .profile import Profile
from .session import Played, Session

# Hybrid models cache in blocks of about 2,000 tokens.
_LARGEST_BLOCK = 2304
# The end of a prompt opens the model's turn, and is rendered otherwise once that turn is past.
_SLACK_TOKENS, _SLACK_CHARACTERS = 160, 200
_QUOTED = 50
_MUCH_FASTER = 3


@dataclass(frozen=True)
class Pair:
    """The prompt of `turn` should start with that of `base`."""

    base: Played
    turn: Played
    follows_user: bool
    is_reused: bool

    @property
    def is_costly(self) -> bool:
        """Return whether over a third of the earlier prompt was read again."""
        return (self.turn.cached_tokens or 0) < (self.base.reply.prompt_tokens or 0) * 2 / 3


class Reuse:
    def __init__(self, played: list[Played]) -> None:
        self.pairs: list[Pair] = []
        turns = [turn for turn in played if turn.reply.ok and turn.reply.prompt_tokens]
        block = math.gcd(*(turn.cached_tokens or 0 for turn in turns))
        block = (block if block <= _LARGEST_BLOCK else 0) if block else _LARGEST_BLOCK
        for index, turn in enumerate(turns[1:], start=1):
            base = turns[index - 1]
            # Templates rightly drop earlier reasoning once the user has spoken again.
            if follows_user := _user_turns(turn.reply) > _user_turns(base.reply):
                base = next(filter(_is_question, reversed(turns[:index])), turns[0])
            due = (base.reply.prompt_tokens or 0) - block - _SLACK_TOKENS
            if turn.cached_tokens is not None and due > 0:
                self.pairs.append(Pair(base, turn, follows_user, turn.cached_tokens >= due))

    @property
    def misses(self) -> list[Pair]:
        """Return the misses within tool loops, or after the user's turns, if most of those miss."""
        found = []
        for follows_user in (False, True):
            pairs = [pair for pair in self.pairs if pair.follows_user == follows_user]
            missed = [pair for pair in pairs if not pair.is_reused]
            found += missed if len(missed) > max(1, len(pairs) / 2) else []
        return found

    @property
    def holds(self) -> bool:
        return bool(self.pairs) and not self.misses

    @property
    def share(self) -> float | None:
        return round(self._reused / len(self.pairs), 2) if self.pairs else None

    @property
    def _reused(self) -> int:
        return sum(pair.is_reused for pair in self.pairs)

    def __str__(self) -> str:
        if not self.pairs:
            return "reuse of the cache is not reported"
        return f"{self._reused} of {len(self.pairs)} turns reused the cache"


async def explain_misses(
    session: Session, reuse: Reuse, measure: Callable[[Profile], Awaitable[Reuse]]
) -> Loss | None:
    """Name what breaks the prefix. `measure` plays a short session in a profile's shape."""
    profile, miss = session.profile, reuse.misses[-1]
    cached, due = miss.turn.cached_tokens, miss.base.reply.prompt_tokens
    seen = f"{reuse}: turn {miss.turn.number} reused {cached:,} of {due:,} tokens"

    def loss(code: str, why: str) -> Loss:
        return Loss(code, f"{seen}; {why}", [miss.turn.reply, miss.base.reply])

    if (steady := _steady(profile)) != profile and (await measure(steady)).holds:
        why = "with the client's changing line held still, turns do reuse it"
        return loss("cache-broken-by-client", why)
    is_told = any(pair.turn.cached_tokens or pair.turn.is_counted for pair in reuse.pairs)
    if not is_told and not await _repeat_hits(session):
        if _is_much_faster(session.played):
            return None
        return loss("cache-not-reused", "nor is any reuse reported for an exact repeat")
    if profile.api != "chat":
        over_chat = await measure(plain_profile("chat"))
        if over_chat.holds:
            return loss("cache-broken-by-translation", f"over chat, {over_chat}")
        miss = (over_chat.misses or [miss])[-1]
    target = session.caller.target.over("chat")
    old, new = [await rendered_prompt(target, turn.reply) for turn in (miss.base, miss.turn)]
    if old and new:
        same = shared_length(old, new)
        if same >= len(old) - _SLACK_CHARACTERS:
            return loss("cache-not-reused", "the rendered prompt extends the earlier one")
        was, now = (text[max(0, same - _QUOTED // 2) : same + _QUOTED] for text in (old, new))
        why = f"the prompts first differ at character {same:,}, where {was!r} became {now!r}"
        return loss("cache-broken-by-template", why)
    why = "the serve does not show its prompts, so its template may be the cause too"
    return loss("cache-not-reused", why)


def _steady(profile: Profile) -> Profile:
    """Return the profile with no text that changes between requests."""
    system = {
        key: profile.fields[key] for key in profile.fields.keys() & {"system", "instructions"}
    }
    system, opening = orjson.loads(dumps([system, profile.opening]).replace("{{new ", "{{id "))
    return replace(profile, fields=profile.fields | system, opening=opening)


async def _repeat_hits(session: Session) -> bool:
    request = session.played[-1].sent
    again = await session.caller.send(request | {"body": session.caller.capped(request["body"], 1)})
    return bool(again.reply.cached_tokens)


def _is_much_faster(played: list[Played]) -> bool:
    """Return whether timing shows a cache, on a serve that always reports 0 cached tokens."""
    rates = [
        (turn.reply.ttft_ms or turn.reply.seconds * 1000) / tokens
        for turn in played
        if (tokens := turn.reply.prompt_tokens)
    ]
    return rates[0] > _MUCH_FASTER * sorted(rates)[len(rates) // 2]


def _user_turns(reply: Reply) -> int:
    return sum(turn.role == "user" for turn in reply.asked.turns)


def _is_question(turn: Played) -> bool:
    unanswered = takewhile(lambda t: t.role != "assistant", reversed(turn.reply.asked.turns))
    return any(other.role == "user" for other in unanswered)
