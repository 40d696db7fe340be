"""Turn the requests of a run into observations, files and curl lines."""

import contextlib
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from time import perf_counter

import orjson

from ..config.endpoint import Endpoint
from ..config.secrets import MASK, is_secret_header
from ..evidence.files import write_atomic
from ..evidence.run import Observation, Timings
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Reply
from ..wire.untrusted import excerpt

_EXCERPT = 300


@dataclass(frozen=True)
class Sender:
    check: str
    sample: str | None = None
    alone: bool = False


@dataclass
class _Entry:
    id: int
    sender: Sender
    reply: Reply
    endpoint: Endpoint
    request_file: str | None = None
    reply_file: str | None = None


class Recorder:
    def __init__(
        self, replica: str | None = None, ids: Iterator[int] | None = None, began: float = 0
    ) -> None:
        """The replicas of one run share its `ids`, and the moment at which it `began`."""
        self._replica = replica
        self._ids = ids or count(1)
        # The run's folder, once it has one.
        self.folder: Path | None = None
        self._began = began or perf_counter()
        self._entries: dict[Reply, _Entry] = {}

    @contextlib.contextmanager
    def recording(self, reply: Reply, sender: Sender, endpoint: Endpoint) -> Iterator[None]:
        """The request is on disk before it is sent, and its reply as soon as that ends."""
        entry = _Entry(next(self._ids), sender, reply, endpoint)
        self._entries[reply] = entry
        sent = reply.request
        self._keep_request(entry)
        try:
            yield
        finally:
            if reply.request is not sent:
                self._keep_request(entry)
            entry.reply_file = self._keep(entry, "reply.txt", reply.raw.encode())

    @property
    def replies(self) -> list[Reply]:
        return list(self._entries)

    def ids(self, *replies: Reply | None) -> list[int]:
        return [self._entries[reply].id for reply in replies if reply and reply in self._entries]

    def sender_of(self, reply: Reply) -> Sender | None:
        return self._entries[reply].sender if reply in self._entries else None

    def observations(self, cited: Collection[int]) -> list[Observation]:
        """Those that findings cite come first."""
        entries = sorted(self._entries.values(), key=lambda entry: entry.id not in cited)
        return [self._observation(entry, entry.id in cited) for entry in entries]

    def _keep_request(self, entry: _Entry) -> None:
        request = entry.endpoint.redactor().tree(entry.reply.request)
        entry.request_file = self._keep(entry, "json", orjson.dumps(request))

    def _keep(self, entry: _Entry, suffix: str, data: bytes) -> str | None:
        name = f"requests/{entry.id:03}-{entry.sender.check}.{suffix}"
        # On a full disk the verdict matters more than the bodies.
        with contextlib.suppress(OSError):
            if self.folder:
                (self.folder / "requests").mkdir(exist_ok=True)
                write_atomic(self.folder / name, data, durable=False)
                return name
        return None

    def _observation(self, entry: _Entry, cited: bool) -> Observation:
        reply = entry.reply
        texts = [turn.text for turn in reply.asked.turns[-1:]] or reply.asked.inputs
        asked = entry.endpoint.redactor()(" | ".join(texts) or f"{reply.method} {reply.url}")
        answered = " ".join(filter(None, [reply.content, *map(str, reply.calls)]))
        observation = Observation(
            id=entry.id,
            check=entry.sender.check,
            replica=self._replica,
            sample=entry.sender.sample,
            alone=entry.sender.alone,
            api=reply.api,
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
            request_excerpt=excerpt(asked, _EXCERPT),
            reply_excerpt=excerpt(answered or reply.reasoning or reply.raw, _EXCERPT),
            request_file=entry.request_file,
            reply_file=entry.reply_file,
        )
        if cited and self.folder and entry.request_file:
            observation.curl = _curl(entry, self.folder / entry.request_file)
        return observation


def _curl(entry: _Entry, body: Path) -> str:
    endpoint = entry.endpoint
    words = ["curl", "-sSN", entry.reply.url]
    if endpoint.ca_bundle:
        words += ["--cacert", str(endpoint.ca_bundle)]
    own = PROTOCOLS[entry.reply.api].headers(None) if entry.reply.api else {}
    for name, value in {"Content-Type": "application/json", **own, **endpoint.headers}.items():
        words += ["-H", f"{name}: {MASK if is_secret_header(name, value) else value}"]
    line = shlex.join([*words, "-d", f"@{body}"] if entry.reply.method == "POST" else words)
    if endpoint.api_key_env:
        line += f' -H "Authorization: Bearer ${endpoint.api_key_env}"'
    return line
