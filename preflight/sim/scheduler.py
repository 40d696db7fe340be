"""The simulator's slots, KV pool and prefix cache."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .exchange import Exchange
from .settings import SimSettings

_BLOCK_CHARACTERS = 256
_DEFAULT_CACHE_TOKENS = 4_000_000
_REMEMBERED_BLOCKS = 20_000
_LONG_ANSWERS = 4096


class Scheduler:
    def __init__(self, settings: SimSettings) -> None:
        self.running: list[Exchange] = []
        self.waiting = 0
        self._settings = settings
        self._changed = asyncio.Event()
        self._blocks: OrderedDict[int, float] = OrderedDict()
        self._cached_tokens = 0.0
        self._evicted: OrderedDict[int, None] = OrderedDict()

    def admit(self, exchange: Exchange) -> None:
        """Note on a new request what the cache holds of it, and what it will run beside."""
        self._cache(exchange)
        exchange.prefilling = [other for other in self.running if not other.has_prefilled]
        if pool := self._settings.pool_tokens:
            prompts = sum(other.prompt_tokens for other in [*self.running, exchange])
            answers = sum(other.output_tokens for other in self.running)
            exchange.is_preempted = prompts <= pool < prompts + answers
            exchange.is_under_pressure = bool(self._evicted) and answers > _LONG_ANSWERS

    def _cache(self, exchange: Exchange) -> None:
        """Look the prompt's start up in the cache, which from now on holds all of it."""
        prompt, tokens = exchange.prompt(), exchange.prompt_tokens
        adapter = exchange.model in self._settings.adapter_names and exchange.model
        hits, key, intact = 0, hash((adapter, str(exchange.body.get("cache_salt")))), True
        tokens_a_block = tokens * _BLOCK_CHARACTERS / len(prompt)
        for start in range(0, len(prompt) - _BLOCK_CHARACTERS, _BLOCK_CHARACTERS):
            key = hash((key, prompt[start : start + _BLOCK_CHARACTERS]))
            if intact and key not in self._blocks:
                intact, exchange.was_evicted = False, key in self._evicted
            hits += intact
            self._cached_tokens += tokens_a_block - self._blocks.pop(key, 0)
            self._blocks[key] = tokens_a_block
        while self._cached_tokens > (self._settings.pool_tokens or _DEFAULT_CACHE_TOKENS):
            key, freed = self._blocks.popitem(last=False)
            self._cached_tokens -= freed
            self._evicted[key] = None
            if len(self._evicted) > _REMEMBERED_BLOCKS:
                self._evicted.popitem(last=False)
        exchange.cached_tokens = int(tokens * (hits * _BLOCK_CHARACTERS / len(prompt)))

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
