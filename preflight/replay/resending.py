"""Send stored requests to today's serve, and grade what comes back."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..config.deployment import BACKEND_HEADER
from ..config.file import Config
from ..config.secrets import MASK
from ..config.urls import backend_name
from ..evidence.replay import Example
from ..gate.session import Session
from ..grade.expectation import describe
from ..send.sample import Source
from ..send.substitutes import CACHED, uncacheable
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Problem, Reply
from ..wire.request import Request
from ..wire.untrusted import Json, as_dict, dumps, excerpt
from .grading import EXPECTED, MISS, Faults, Probe
from .stored import StoredRun

_ID = re.compile(r'"id": ?"([^"]+)"')


@dataclass(frozen=True)
class Try:
    probe: Probe
    reply: Reply
    faults: Faults

    def example(self, sign: str | None = None) -> Example:
        """A probe's body is as it was stored, so its secrets are masked."""
        expected, reply = self.probe.expected, self.reply
        protocol = PROTOCOLS[self.probe.api]
        wanted = excerpt(describe(expected), 300) if expected else ""
        # A request for one token was sent for its count.
        is_count = reply.asked.max_tokens == 1 and reply.prompt_tokens
        came = f"usage.prompt_tokens {reply.prompt_tokens}" if is_count else str(reply)
        # Where the smallest cap is larger, either the count or the text may be the point.
        if reply.prompt_tokens and reply.asked.max_tokens == protocol.smallest_cap > 1:
            came += f", with usage.prompt_tokens {reply.prompt_tokens}"
        return Example(
            path=protocol.path,
            without_v1=not reply.url.endswith(f"/v1{protocol.path}"),
            body=self.probe.body | {"model": reply.asked.model},
            expected=EXPECTED.get(sign or "", wanted),
            seen=self.faults.get(sign, came) if sign and sign != MISS else came,
        )


def backends_of(tries: Iterable[Try], config: Config) -> dict[str, int]:
    """Count the tries by the backend that a router's header says has answered."""
    router = config.sections.router
    header = router.proof_header.lower() if router else BACKEND_HEADER
    named = filter(None, (one.reply.headers.get(header) for one in tries))
    return dict(Counter(map(backend_name, named)).most_common())


class Resender:
    def __init__(self, session: Session, stored: StoredRun) -> None:
        self._sender = session.sender
        self._target = session.target
        self._stored = stored
        # Replies carry an id and a time, so one that comes twice was kept by a cache.
        self._heard = {hash(each.reply.raw) for each in stored.requests.values()}
        self._ids = {
            found for e in stored.requests.values() for found in _ID.findall(e.reply.raw[:200])[:1]
        }
        self._has_cache = False

    def can_send(self, probe: Probe) -> bool:
        """Return False if the request held a secret that the present config lacks."""
        return MASK not in dumps(self._body(probe))

    async def send(self, probe: Probe, purpose: str, sample: str | None = None) -> Try:
        body, was_varied = self._body(probe), self._has_cache
        if was_varied and PROTOCOLS[probe.api].generates:
            body = uncacheable(Request(body)).fields
        prepared = self._target.client.prepare_body(body, probe.api)
        reply = (await self._sender.send(prepared, Source(purpose, sample))).reply
        if reply.ok and hash(reply.raw) in self._heard:
            self._has_cache = True
            if not was_varied:
                return await self.send(probe, purpose, sample)
            # A serve that gives all replies one id may well send the same bytes twice.
            if len(self._ids) > 1:
                reply.failure = Problem(CACHED, "a reply came twice, with the same id and time")
        self._heard.add(hash(reply.raw))
        self._ids.update(_ID.findall(reply.raw[:200])[:1])
        return Try(probe, reply, probe.faults(reply, self._stored.was_planted))

    def _body(self, probe: Probe) -> Json:
        target = self._target
        body: Json = _unmasked(probe.body, target.tier.extra_body)
        return body | {"model": target.model} | target.no_cache


def _unmasked(stored: Any, real: Any) -> Any:
    if isinstance(stored, dict):
        return {key: _unmasked(value, as_dict(real).get(key)) for key, value in stored.items()}
    return real if real is not None and MASK in dumps(stored) else stored
