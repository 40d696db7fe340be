"""Reload the router, and see which routes work."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import anyio

from ..config.deployment import Router
from ..config.file import Config
from ..config.tier import Tier
from ..evidence.document import over
from ..routers.base import as_name
from ..send.sender import Sender
from ..send.substitutes import fell_back
from ..send.target import Target, fresh_prompt
from ..send.watchdog import FIRST_REPLY_S
from ..wire.client import Client
from ..wire.commands import run_command
from ..wire.engines import UNKNOWN
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Reply
from ..wire.request import Request, Turn
from ..wire.untrusted import as_dicts

_POLL_S = 0.1


class RouteApi(NamedTuple):
    """A route and the API to ask it by. If that is None, each API is tried in turn."""

    route: str
    api: str | None

    def __str__(self) -> str:
        return self.route + over(self.api)


def route_apis_of(tiers: Iterable[Tier]) -> list[RouteApi]:
    route_apis = (
        RouteApi(tier.route, api)
        for tier in tiers
        if tier.route
        for api in (tier.api if "api" in tier.model_fields_set else [None])
    )
    return list(dict.fromkeys(route_apis))


class RouterControl:
    def __init__(self, config: Config, router: Router, timeout: float | None) -> None:
        self.settings = router
        self._folder = config.path.parent
        self._timeout = timeout or FIRST_REPLY_S
        self._came_up_at = 0.0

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
            self._came_up_at = anyio.current_time()
            return True
        return False

    async def settle(self) -> None:
        """Wait until the router can no longer be using its old config."""
        await anyio.sleep_until(self._came_up_at + self.settings.settle)

    async def model_names(self) -> list[str] | None:
        """Return the names that the router offers its clients, if it lists them."""
        listed = (await self.client.fetch(f"{self.settings.base_url}/models")).json.get("data")
        if not isinstance(listed, list):
            return None
        return [as_name(card.get("id")) for card in as_dicts(listed)]

    async def probe(self, route_api: RouteApi) -> Reply:
        """Ask a route, and return the first good reply, or else the first reply."""
        replies: list[Reply] = []
        for api in [route_api.api] if route_api.api else PROTOCOLS:
            replies.append(reply := await self._ask(route_api.route, api))
            if reply.ok:
                return reply
            if reply.status is None:
                break  # Silence is no sign of a wrong API, and each try would wait as long.
        return replies[0]

    async def _ask(self, route: str, api: str) -> Reply:
        request = Request(self.settings.extra_body | {"model": route, "max_tokens": 16})
        request = request.with_turns([Turn("user", fresh_prompt())])
        tier = Tier(base_url=self.settings.base_url, api=(api,)).at(self.settings)
        tier = tier.model_copy(update={"timeout": self._timeout})
        # Whether a fallback counts depends on whether one answered before, which callers know.
        sender = Sender(Target(tier, self.client, UNKNOWN, route, []), accepts_fallback=True)
        return await sender.ask(request)

    async def survey(self, route_apis: list[RouteApi]) -> dict[RouteApi, Reply]:
        """Probe each route. One that answers is recorded under the API that answered."""
        replies = {pair: await self.probe(pair) for pair in route_apis}
        return {RouteApi(pair.route, r.api) if r.ok else pair: r for pair, r in replies.items()}

    async def broken_since(self, survey: dict[RouteApi, Reply]) -> dict[RouteApi, str]:
        """Return the routes that no longer work, once the router has had time to reload."""
        before = {pair: reply for pair, reply in survey.items() if reply.ok}
        give_up = anyio.current_time() + self.settings.settle
        while True:
            broken = {}
            for pair, earlier in before.items():
                reply = await self.probe(pair)
                if not reply.ok:
                    broken[pair] = str(reply)
                elif fell_back(reply) and not fell_back(earlier):
                    broken[pair] = "a fallback now answers it"
            if not broken or anyio.current_time() >= give_up:
                return broken
            await anyio.sleep(_POLL_S)
