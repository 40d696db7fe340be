"""Build prompts of a given length, as the server counts it."""

import logging
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import anyio

from ..send.sender import Sender
from ..send.target import FIXED_PROMPT
from ..wire.reply import Reply
from ..wire.request import Request, Turn
from ..wire.tiktokens import load_counter
from ..wire.untrusted import dumps
from .plant import Filler

Method = Literal["tokenize", "usage", "tiktoken"]

_SHALLOWEST = 0.98
_AIM = 0.99
_GUESSED_RATE = 0.22  # Tokens per character of filler, used if nothing can count.
_SANE_RATES = (0.08, 1.2)
_TEMPLATE_ALLOWANCE = 16  # tiktoken sees no chat template.
_CORRECTIONS = 4
_SHORT_SAMPLE = 400  # Characters. Some embedding models hold only 128 tokens.
_KEPT: dict[Method | None, tuple[float, int]] = {"tokenize": (0.995, 8), "usage": (0.95, 32)}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sized:
    """A prompt and its length. With no `method`, the length is a guess."""

    text: str = field(repr=False)
    tokens: int
    method: Method | None

    def was_cut(self, reply: Reply) -> bool:
        """Return whether the serve counted clearly fewer tokens than were sent."""
        return reply.ok and was_cut(self.tokens, reply.prompt_tokens, self.method)


def was_cut(sent: int, counted: int | None, method: Method | None) -> bool:
    """Detect truncation. The less exact `method` is, the more of `sent` must be missing."""
    share, slack = _KEPT.get(method, (0.5, 32))
    return bool(counted and counted < sent * share - slack)


class PromptSizer:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._target = sender.target
        self._lock = anyio.Lock()
        self._method: Method | None = None
        self._rate: float | None = None
        self._count_locally: Callable[[str], int] | None = None

    async def filler(self, filler: Filler, tokens: int) -> Sized:
        """Return about this many tokens of prose, with no request around it."""
        rate = await self._calibrated_rate()
        method: Method | None = "usage" if self._method == "tokenize" else self._method
        return Sized(filler.take(round(tokens / rate)), tokens, method)

    async def fit(
        self,
        filler: Filler,
        tokens: int,
        write: Callable[[str], str],
        ask: Callable[[str], Request],
    ) -> Sized:
        """Return the prompt `write(prose)` that gives `ask(prompt)` 98-100% of `tokens`."""
        rate = await self._calibrated_rate()
        method, bare = self._method, write(filler.take(0))
        base = await self._count(ask(bare), method)
        if base is None and method == "tokenize":
            method, base = "usage", await self._count(ask(bare), "usage")
        if base is None:
            method, base = None, round(len(ask(bare).prompt) * rate)
        characters = max(0, round((tokens * _AIM - base) / rate))
        for _ in range(_CORRECTIONS):
            text = write(filler.take(characters))
            # Counting by usage would mean running the whole prompt.
            counted = None if method == "usage" else await self._count(ask(text), method)
            if counted is None:
                return Sized(text, base + round(characters * rate), method and "usage")
            sized = Sized(text, counted, method)
            if tokens * _SHALLOWEST <= counted <= tokens or not characters:
                break
            characters = max(0, characters + round((tokens * _AIM - counted) / rate))
        return sized

    async def _calibrated_rate(self) -> float:
        async with self._lock:
            if self._rate is None:
                self._method, self._rate = await self._calibrate()
                log.debug("sizing by %s, at %.3f tokens a character", self._method, self._rate)
        return self._rate

    async def _calibrate(self) -> tuple[Method | None, float]:
        sample = Filler(random.Random(0)).round(0)
        if not self._target.protocol.generates:
            sample = sample[:_SHORT_SAMPLE]
        short = self._target.short_request()
        longer = short.with_turns([Turn("user", FIXED_PROMPT + sample)])
        reported = self._target.identity.template_tokens
        methods: tuple[Method, ...] = ("tokenize", "usage", "tiktoken")
        for method in methods:
            before = reported if method == "usage" else await self._count(short, method)
            # A tokenize route that disagrees with usage applies another template than chat does.
            if not before or (method == "tokenize" and reported and abs(before - reported) > 2):
                continue
            rate = ((await self._count(longer, method) or 0) - before) / len(sample)
            if _SANE_RATES[0] <= rate <= _SANE_RATES[1]:
                return method, rate
        return None, _GUESSED_RATE

    async def _count(self, request: Request, method: Method | None) -> int | None:
        target = self._target
        if method == "tokenize":
            return await target.count_tokens(request)
        if method == "usage":
            reply = await self._sender.ask(request.with_fields({"max_tokens": 1}), "sizing")
            return reply.prompt_tokens or None
        if method == "tiktoken" and target.tier.tokenizer:
            self._count_locally = self._count_locally or load_counter(target.tier.tokenizer)
            texts = [*(turn.text for turn in request.turns), *map(dumps, request.tools)]
            return sum(map(self._count_locally, texts)) + _TEMPLATE_ALLOWANCE
        return None
