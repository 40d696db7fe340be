"""Turn the requests of a run into observations, files and curl lines."""

import contextlib
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import orjson

from ..config.endpoint import Endpoint
from ..config.secrets import MASK, is_secret_name
from ..evidence.files import write_atomic
from ..evidence.run import Observation, Timings
from ..wire import shapes
from ..wire.reply import Reply

_EXCERPT = 300


@dataclass(frozen=True)
class _Entry:
    check: str
    reply: Reply
    alone: bool
    endpoint: Endpoint
    route: str


class Recorder:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._began = perf_counter()
        self._entries: list[_Entry] = []
        self._ids: dict[Reply, int] = {}

    def add(
        self,
        check: str,
        reply: Reply,
        *,
        alone: bool = False,
        endpoint: Endpoint | None = None,
        route: str = "/chat/completions",
    ) -> None:
        self._entries.append(_Entry(check, reply, alone, endpoint or self._endpoint, route))
        self._ids[reply] = len(self._entries)

    def ids(self, *replies: Reply | None) -> list[int]:
        return [self._ids[reply] for reply in replies if reply and reply in self._ids]

    def progress(self) -> tuple[int, int]:
        """How many requests have ended, and how many were sent."""
        return sum(entry.reply.ended_at > 0 for entry in self._entries), len(self._entries)

    def write(self, folder: Path, cited: Collection[int]) -> list[Observation]:
        """Keep every request and reply under `folder`. Those that findings cite come first."""
        observations = [
            self._keep(number, entry, folder, number in cited)
            for number, entry in enumerate(self._entries, start=1)
        ]
        return sorted(observations, key=lambda observation: observation.id not in cited)

    def _keep(self, number: int, entry: _Entry, folder: Path, cited: bool) -> Observation:
        reply = entry.reply
        request = entry.endpoint.redactor().tree(reply.request)
        messages = shapes.tables(request.get("messages"))
        asked = messages[-1].get("content") if messages else request.get("input")
        answered = " ".join(filter(None, [reply.content, *map(str, reply.calls)]))
        observation = Observation(
            id=number,
            check=entry.check,
            alone=entry.alone,
            streamed=reply.streamed,
            status=reply.status,
            error=reply.failure and f"{reply.failure.code}: {reply.failure.message}",
            timings=Timings(
                start_s=round(reply.sent_at - self._began, 4),
                end_s=round(reply.ended_at - self._began, 4),
                ttft_ms=reply.ttft_ms and round(reply.ttft_ms, 1),
            ),
            finish_reason=reply.finish_reason,
            usage=reply.usage,
            request_excerpt=shapes.excerpt(shapes.text(asked) or shapes.dumps(asked), _EXCERPT),
            reply_excerpt=shapes.excerpt(answered or reply.reasoning or reply.raw, _EXCERPT),
        )
        stem = f"requests/{number:03}-{entry.check}"
        # On a full disk the verdict matters more than the bodies.
        with contextlib.suppress(OSError):
            (folder / "requests").mkdir(exist_ok=True)
            write_atomic(folder / f"{stem}.json", orjson.dumps(request), durable=False)
            observation.request_file = f"{stem}.json"
            write_atomic(folder / f"{stem}.reply.txt", reply.raw.encode(), durable=False)
            observation.reply_file = f"{stem}.reply.txt"
        if cited and observation.request_file:
            observation.curl = _curl(entry, folder / observation.request_file)
        return observation


def _curl(entry: _Entry, body: Path) -> str:
    endpoint = entry.endpoint
    words = ["curl", "-sSN", endpoint.base_url + entry.route]
    if endpoint.ca_bundle:
        words += ["--cacert", str(endpoint.ca_bundle)]
    for name, value in {"Content-Type": "application/json", **endpoint.headers}.items():
        words += ["-H", f"{name}: {MASK if is_secret_name(name) else value}"]
    line = shlex.join([*words, "-d", f"@{body}"])
    if endpoint.api_key_env:
        line += f' -H "Authorization: Bearer ${endpoint.api_key_env}"'
    return line
