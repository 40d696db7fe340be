"""sglang-router, which has no config file and knows its workers at run time."""

import re

from ..wire.client import Client
from ..wire.untrusted import Json, as_count, as_dicts
from .base import Backend, RouterKind, Routes, as_name

# It gives this name to every model that is not served by SGLang.
_UNKNOWN = "unknown"


class SglangRouter(RouterKind):
    backends_path = "/workers"

    async def running(self, client: Client, listing: Json, route: str | None) -> Routes | None:
        listed = listing.get("workers")
        if not isinstance(listed, list):
            return None
        # A prefill or a decode worker answers no request by itself.
        whole = [w for w in as_dicts(listed) if w.get("worker_type", "regular") == "regular"]
        models = {
            _without_rank(as_name(worker.get("url"))): as_name(worker.get("model_id")) or _UNKNOWN
            for worker in whole
        }
        others = [url for url, model in models.items() if route and model not in (route, _UNKNOWN)]
        if others and await _routes_by_model(client):
            models = {url: model for url, model in models.items() if url not in others}
        # The router passes the client's model name on, so a stray worker is asked for that name.
        strays = others if len(others) < len(models) else []
        return Routes(
            [Backend(route or "", url, route if url in strays else None) for url in models]
        )


async def _routes_by_model(client: Client) -> bool:
    """Return whether a model's name picks the worker, as it does only with --enable-igw."""
    info = (await client.fetch("/get_server_info")).json
    return (as_count(info.get("routers_count")) or 0) > 1


def _without_rank(url: str) -> str:
    """Strip the rank. With --dp-aware, one serve is listed once a rank, as URL@0 and URL@1."""
    return re.sub(r"@\d+$", "", url)
