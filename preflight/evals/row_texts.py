"""Split JSON Lines, a JSON array of any size, or a series of indented objects into rows."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TextIO

_CHUNK = 2**16
_SEPARATORS = re.compile(r"[\s,\ufeff]*")
_DECODER = json.JSONDecoder()


def row_texts(text: TextIO, longest: int) -> Iterator[tuple[int, str]]:
    """Yield each row's line number and JSON text, cut at `longest` characters."""
    lines = enumerate(iter(partial(text.readline, longest), ""), start=1)
    for number, line in lines:
        if line.lstrip().startswith("[") or line.strip() == "{":
            yield from _split(line, number, text, longest)
            return
        if not line.isspace():
            yield number, line
            break
    yield from lines


def _split(buffer: str, line: int, text: TextIO, longest: int) -> Iterator[tuple[int, str]]:
    """If a row is broken or too long, or the array is cut, the last text is not a valid row.

    Nothing after it can be read, so a caller that goes on gets EOFError.
    """
    at, is_open = 0, False
    while True:
        gap = _SEPARATORS.match(buffer, at)
        assert gap
        line, at = line + gap[0].count("\n"), gap.end()
        if buffer.startswith("]" if is_open else "[", at):
            at, is_open = at + 1, not is_open
            continue
        try:
            end = _DECODER.raw_decode(buffer, at)[1]
        except (ValueError, RecursionError) as error:
            rest = buffer[at:]
            # No token spans lines, so more text can't mend an error before a line's end.
            if (end := buffer.find("\n", getattr(error, "pos", at))) >= 0:
                rest = buffer[at : end + 1]
            elif len(rest) < longest and (more := text.read(max(_CHUNK, len(rest)))):
                buffer, at = rest + more, 0
                continue
            if rest or is_open:
                yield line, rest[:longest]
                raise EOFError from None
            return
        yield line, buffer[at:end][:longest]
        line, at = line + buffer.count("\n", at, end), end
