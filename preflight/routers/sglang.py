"""sglang-router, which has no config file and knows its workers at run time."""

import re

from ..wire.untrusted import Json, as_dicts
from .base import Backend, RouterKind, as_name


class SglangRouter(RouterKind):
    backends_path = "/workers"

    def backends(self, listing: Json, route: str | None) -> list[Backend] | None:
        listed = listing.get("workers")
        if not isinstance(listed, list):
            return None
        # A prefill or a decode worker answers no request by itself.
        whole = [w for w in as_dicts(listed) if w.get("worker_type", "regular") == "regular"]
        # It calls every model "unknown" that is not served by SGLang.
        return [
            Backend(route or "", _without_rank(as_name(worker.get("url"))), None)
            for worker in whole
            if route is None or worker.get("model_id", "unknown") in (route, "unknown")
        ]


def _without_rank(url: str) -> str:
    """With --dp-aware, one serve is listed once for each of its ranks, as URL@0, URL@1."""
    return re.sub(r"@\d+$", "", url)
