"""Build prompts of a given length, as the server counts it."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

import anyio

from ..wire.reply import Reply
from ..wire.target import FIXED_PROMPT, Target
from ..wire.tiktokens import load_counter
from ..wire.untrusted import Json, dumps
from .plant import Filler

Method = Literal["tokenize", "usage", "tiktoken"]

_SHALLOWEST = 0.98
_AIM = 0.99
_GUESSED_RATE = 0.22  # Tokens a character of filler, where nothing can count.
_SANE_RATES = (0.08, 1.2)
_TEMPLATE_ALLOWANCE = 16  # tiktoken sees no chat template.
_CORRECTIONS = 4


@dataclass(frozen=True)
class Sized:
    """A prompt and its length. With no `method`, the length is a guess."""

    text: str = field(repr=False)
    tokens: int
    method: Method | None

    def was_cut(self, reply: Reply) -> bool:
        """The serve counted clearly fewer tokens than were sent."""
        share = {"tokenize": 0.995, "usage": 0.95}.get(self.method or "", 0.5)
        counted = reply.prompt_tokens
        return bool(reply.ok and counted and counted < self.tokens * share - 8)


class PromptSizer:
    def __init__(self, target: Target, send: Callable[[Json], Awaitable[Reply]]) -> None:
        self._target = target
        self._send = send
        self._lock = anyio.Lock()
        self._method: Method | None = None
        self._rate: float | None = None
        self._count_locally: Callable[[str], int] | None = None

    async def filler(self, filler: Filler, tokens: int) -> Sized:
        """About this many tokens of prose, with no request around it."""
        rate = await self._calibrated_rate()
        method: Method | None = "usage" if self._method == "tokenize" else self._method
        return Sized(filler.take(round(tokens / rate)), tokens, method)

    async def fit(
        self, filler: Filler, tokens: int, write: Callable[[str], str], ask: Callable[[str], Json]
    ) -> Sized:
        """The prompt `write(prose)` for which the request `ask(prompt)` has 98-100% of `tokens`."""
        rate = await self._calibrated_rate()
        method, bare = self._method, write(filler.take(0))
        base = await self._count(ask(bare), method)
        if base is None and method == "tokenize":
            method, base = "usage", await self._count(ask(bare), "usage")
        if base is None:
            method, base = None, round(len(dumps(ask(bare))) * rate)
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
        return self._rate

    async def _calibrate(self) -> tuple[Method | None, float]:
        sample = Filler(random.Random(0)).round(0)
        short = self._target.short_request()
        longer = short | {"messages": [{"role": "user", "content": FIXED_PROMPT + sample}]}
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

    async def _count(self, request: Json, method: Method | None) -> int | None:
        target = self._target
        if method == "tokenize":
            return await target.engine.count_tokens(target.client, request)
        if method == "usage":
            return (await self._send(request | {"max_tokens": 1})).prompt_tokens or None
        if method == "tiktoken" and target.tier.tokenizer:
            self._count_locally = self._count_locally or load_counter(target.tier.tokenizer)
            texts = [message["content"] for message in request["messages"]]
            texts += map(dumps, request.get("tools", ()))
            return sum(map(self._count_locally, texts)) + _TEMPLATE_ALLOWANCE
        return None
