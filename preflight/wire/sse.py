"""Parse server-sent events from bytes that may be split anywhere."""

import codecs
from typing import NamedTuple


class Event(NamedTuple):
    name: bytes
    data: bytes


class EventReader:
    """Lines end at CR or LF bytes only: text splitting would also cut at U+2028 inside JSON."""

    def __init__(self) -> None:
        self.stray_line: bytes | None = None
        self._partial: list[bytes] = []
        self._after_cr = False
        self._first_line = True
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial = []
        if rest:
            self._partial.append(rest)
        return [event for line in lines if (event := self._read_line(line))]

    def close(self) -> list[Event]:
        """Return the last event, if the stream ended without its blank line."""
        return self.feed(b"\n\n\n")

    def _read_line(self, line: bytes) -> Event | None:
        if self._first_line:
            self._first_line = False
            line = line.removeprefix(codecs.BOM_UTF8)
        if not line:
            event = Event(self._name, b"\n".join(self._data))
            self._name, self._data = b"", []
            return event if event.data else None
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value.removeprefix(b" "))
        elif field == b"event":
            self._name = value.strip()
        elif field not in (b"", b"id", b"retry") and self.stray_line is None:
            self.stray_line = line
        return None
