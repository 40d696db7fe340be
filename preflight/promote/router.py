"""Reload the router, and see which routes work."""

from functools import cached_property

import anyio

from ..config.deployment import Router
from ..config.file import Config
from ..wire.client import Client
from ..wire.commands import run_command
from ..wire.reply import Reply
from ..wire.request import Request, Turn
from ..wire.stand_ins import fell_back, stand_in
from ..wire.target import fresh_prompt
from ..wire.watchdog import FIRST_REPLY_S

_POLL_S = 0.1


class RouterControl:
    def __init__(self, config: Config, router: Router, timeout: float | None) -> None:
        self.settings = router
        self._folder = config.path.parent
        self._timeout = timeout or FIRST_REPLY_S

    @cached_property
    def client(self) -> Client:
        return Client(self.settings)

    async def reload(self) -> None:
        assert self.settings.reload
        await run_command(self.settings.reload, self._folder, self.settings.wait)

    async def comes_up(self) -> bool:
        url = self.settings.health_url or f"{self.settings.base_url}/models"
        with anyio.move_on_after(self.settings.wait):
            while (await self.client.fetch(url)).status != 200:
                await anyio.sleep(_POLL_S)
            return True
        return False

    async def probe(self, route: str) -> Reply:
        request = Request(self.settings.extra_body | {"model": route, "max_tokens": 8})
        request = request.with_turns([Turn("user", fresh_prompt())])
        reply = await self.client.ask(request, self._timeout)
        # Whether a fallback counts depends on whether one answered before, which callers know.
        if not fell_back(reply):
            reply.failure = reply.failure or stand_in(reply)
        return reply

    async def working(self, routes: list[str]) -> dict[str, Reply]:
        replies = {route: await self.probe(route) for route in routes}
        return {route: reply for route, reply in replies.items() if reply.ok}

    async def broken_since(self, before: dict[str, Reply]) -> dict[str, str]:
        """A router may answer its health URL before it has read the new config, so it gets time."""
        give_up = anyio.current_time() + self.settings.settle
        while True:
            broken = {}
            for route, earlier in before.items():
                reply = await self.probe(route)
                if not reply.ok:
                    broken[route] = str(reply)
                elif fell_back(reply) and not fell_back(earlier):
                    broken[route] = "a fallback now answers it"
            if not broken or anyio.current_time() >= give_up:
                return broken
            await anyio.sleep(_POLL_S)
