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
from ..send.sample import Sample, Source
from ..send.target import Target
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Reply
from ..wire.untrusted import excerpt

_EXCERPT = 300


@dataclass
class _Entry:
    id: int
    sample: Sample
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
        self._entries: list[_Entry] = []
        self._ended: dict[Reply, _Entry] = {}

    @contextlib.contextmanager
    def recording(self, sample: Sample, target: Target) -> Iterator[None]:
        """The request is on disk before it is sent, and its reply as soon as that ends."""
        entry, first = _Entry(next(self._ids), sample, target.tier), sample.reply
        self._entries.append(entry)
        self._keep_request(entry)
        try:
            yield
        finally:
            if sample.reply is not first:  # The sender had to reword the request.
                self._keep_request(entry)
            entry.reply_file = self._keep(entry, "reply.txt", sample.reply.raw.encode())
            self._ended[sample.reply] = entry

    def keep_in(self, folder: Path) -> None:
        """Write the requests and replies that were recorded while there was no folder."""
        self.folder = folder
        for entry in self._entries:
            self._keep_request(entry)
            entry.reply_file = self._keep(entry, "reply.txt", entry.sample.reply.raw.encode())

    @property
    def replies(self) -> list[Reply]:
        return [entry.sample.reply for entry in self._entries]

    def ids(self, *replies: Reply | None) -> list[int]:
        return [self._ended[reply].id for reply in replies if reply and reply in self._ended]

    def samples(self, ids: Collection[int]) -> dict[int, Sample]:
        return {entry.id: entry.sample for entry in self._entries if entry.id in ids}

    def source_of(self, reply: Reply) -> Source | None:
        return self._ended[reply].sample.source if reply in self._ended else None

    def observations(self, cited: Collection[int]) -> list[Observation]:
        """Return an observation of each request, with those that findings cite first."""
        entries = sorted(self._entries, key=lambda entry: entry.id not in cited)
        return [self._observation(entry, entry.id in cited) for entry in entries]

    def _keep_request(self, entry: _Entry) -> None:
        request = entry.endpoint.redactor().tree(entry.sample.reply.request)
        entry.request_file = self._keep(entry, "json", orjson.dumps(request))

    def _keep(self, entry: _Entry, suffix: str, data: bytes) -> str | None:
        name = f"requests/{entry.id:03}-{entry.sample.source.name}.{suffix}"
        # On a full disk the verdict matters more than the bodies.
        with contextlib.suppress(OSError):
            if self.folder:
                (self.folder / "requests").mkdir(exist_ok=True)
                write_atomic(self.folder / name, data, durable=False)
                return name
        return None

    def _observation(self, entry: _Entry, cited: bool) -> Observation:
        reply = entry.sample.reply
        texts = [turn.text for turn in reply.asked.turns[-1:]] or reply.asked.inputs
        asked = entry.endpoint.redactor()(" | ".join(texts) or f"{reply.method} {reply.url}")
        answered = " ".join(filter(None, [reply.content, *map(str, reply.calls)]))
        observation = Observation(
            id=entry.id,
            check=entry.sample.source.name,
            replica=self._replica,
            sample=entry.sample.source.id,
            alone=entry.sample.source.alone,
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
    endpoint, reply = entry.endpoint, entry.sample.reply
    words = ["curl", "-sSN", reply.url]
    if endpoint.ca_bundle:
        words += ["--cacert", str(endpoint.ca_bundle)]
    own = PROTOCOLS[reply.api].headers(None) if reply.api else {}
    own |= reply.client_headers
    for name, value in {"Content-Type": "application/json", **own, **endpoint.headers}.items():
        words += ["-H", f"{name}: {MASK if is_secret_header(name, value) else value}"]
    line = shlex.join([*words, "-d", f"@{body}"] if reply.method == "POST" else words)
    if endpoint.api_key_env:
        line += f' -H "Authorization: Bearer ${endpoint.api_key_env}"'
    return line
