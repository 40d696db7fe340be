"""Hold one request's bytes, and process the bytes that come back. A transport drives this."""

import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar

from ..config.secrets import Redactor
from . import untrusted
from .failures import MIB, describe_error
from .protocols import PROTOCOLS
from .reply import Problem, Reply
from .request import Request

ABANDONED = Problem("abandoned", "the request was given up before its reply ended")
_LARGEST_PAGE = 32 * MIB
_BYTES_A_TOKEN = 1024  # This is generous for one streamed event.
_PREVIEW_CHARACTERS = 2000  # Joining all of a long stream after every read would be slow.
_BYTES_AN_INPUT = 256 * 1024  # A vector of 8,192 numbers, written out.

log = logging.getLogger(__name__)
# A task that may send users' prompts sets this to False, since a reply can repeat its prompt.
LOGS_TEXT = ContextVar("logs_text", default=True)


class Exchange:
    """`content` is the request, encoded. `hang_up` sees the reply's opening after each read."""

    def __init__(
        self,
        reply: Reply,
        content: bytes | None,
        redact: Redactor,
        hang_up: Callable[[Reply], bool] | None = None,
    ) -> None:
        self.reply = reply
        self.content = content
        self.redact = redact
        self.largest = _LARGEST_PAGE
        self._hang_up = hang_up
        self._chunks: list[bytes] = []
        self._reader = None
        if reply.api:
            self._reader = PROTOCOLS[reply.api].reader(reply, redact)
            asked = reply.asked
            inputs = len(Request(reply.request).inputs)
            tokens = (asked.max_tokens or 0) * asked.choices * (1 + asked.top_logprobs // 4)
            self.largest = 2 * MIB + _BYTES_A_TOKEN * tokens + _BYTES_AN_INPUT * inputs

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.reply.status, self.reply.headers = status, self.redact.tree(dict(headers))

    def feed(self, chunk: bytes, at: float) -> None:
        self._chunks.append(chunk)
        if self._reader and self.reply.status == 200:
            self._reader.feed(chunk, at)

    @property
    def is_unwanted(self) -> bool:
        if self._hang_up is None:
            return False
        reply = self.reply
        if self._reader and len(reply.content) + len(reply.reasoning) < _PREVIEW_CHARACTERS:
            self._reader.preview()
        return self._hang_up(reply)

    def fail(self, why: Problem) -> None:
        self.reply.failure = self.reply.failure or why

    def close(self) -> None:
        reply = self.reply
        if self._reader or reply.ok:
            reply.raw = self.redact(b"".join(self._chunks).decode(errors="replace"))
        if reply.status is not None and reply.status != 200:
            reply.failure = describe_error(reply.status, reply.headers, reply.raw)
        if self._reader:
            self._reader.close()
        elif reply.ok and (excess := untrusted.too_large(reply.raw)):
            reply.raw, reply.failure = "", Problem("reply-malformed", f"{reply.url} sent {excess}")
        if log.isEnabledFor(logging.DEBUG):
            is_quoted = (reply.api or reply.failure) and LOGS_TEXT.get()
            came = reply if is_quoted else f"{len(reply.raw):,} characters"
            line = f"{reply.method} {reply.url}: {reply.status} in {reply.seconds:.3f} s: {came}"
            log.debug(self.redact(line))
