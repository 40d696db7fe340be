"""The simulator's slots, KV pool and prefix cache."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from . import tokenizer
from .exchange import Exchange
from .settings import SimSettings

_BLOCK_CHARACTERS = 256
_DEFAULT_CACHE_TOKENS = 4_000_000


class Scheduler:
    def __init__(self, settings: SimSettings) -> None:
        self.running: list[Exchange] = []
        self.waiting = 0
        self._settings = settings
        self._changed = asyncio.Event()
        self._blocks: OrderedDict[int, float] = OrderedDict()
        self._cached_tokens = 0.0

    def cached_tokens(self, prompt: str, tokens: int) -> int:
        """Return how many of the prompt's first tokens are cached, and cache all of them."""
        hits, key, intact = 0, 0, True
        tokens_a_block = tokens * _BLOCK_CHARACTERS / len(prompt)
        for start in range(0, len(prompt) - _BLOCK_CHARACTERS, _BLOCK_CHARACTERS):
            key = hash((key, prompt[start : start + _BLOCK_CHARACTERS]))
            intact = intact and key in self._blocks
            hits += intact
            self._cached_tokens += tokens_a_block - self._blocks.pop(key, 0)
            self._blocks[key] = tokens_a_block
        while self._cached_tokens > (self._settings.pool_tokens or _DEFAULT_CACHE_TOKENS):
            self._cached_tokens -= self._blocks.popitem(last=False)[1]
        if not hits:
            return 0
        return max(0, tokens - len(tokenizer.split(prompt[hits * _BLOCK_CHARACTERS :])))

    @asynccontextmanager
    async def slot(self, exchange: Exchange) -> AsyncIterator[None]:
        self.waiting += 1
        try:
            while self.running and not self._has_room(exchange):
                await self._changed.wait()
        finally:
            self.waiting -= 1
        self.running.append(exchange)
        try:
            yield
        finally:
            self.running = [other for other in self.running if other is not exchange]
            self._changed.set()
            self._changed = asyncio.Event()

    def _has_room(self, exchange: Exchange) -> bool:
        slots, pool = self._settings.slots, self._settings.pool_tokens
        held = (other.prompt_tokens + other.output_tokens for other in [*self.running, exchange])
        return (not slots or len(self.running) < slots) and (not pool or sum(held) <= pool)
