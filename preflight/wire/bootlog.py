"""Figures in an engine's boot log. A log may hold several boots, so the last match counts."""

import io
import re
from pathlib import Path

from ..config.text import MIB, text_stream
from ..errors import UsageError

# No engine writes a line this long, and the patterns would be slow on one.
_LONGEST_LINE = 50_000
_LARGEST_LOG = 192 * MIB
_LARGEST_FIGURE = 2**53


class BootLog:
    def __init__(self, text: str) -> None:
        self._text = text

    @classmethod
    def read(cls, path: Path) -> "BootLog":
        """Read a log as ASCII, since one emoji would make its text take four times the memory."""
        kept = io.BytesIO()
        try:
            with text_stream(path.open("rb"), errors="replace") as file:
                while line := file.readline(_LONGEST_LINE):
                    # A log that was copied from a web page has no-break spaces.
                    kept.write(line.replace("\xa0", " ").encode("ascii", "replace"))
                    if len(line) == _LONGEST_LINE:
                        kept.write(b"\n")
                    if kept.tell() > _LARGEST_LOG:
                        size = f"{_LARGEST_LOG / MIB:g} MiB"
                        raise UsageError(f"{path}: it is over {size}; keep only the last boot")
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from None
        return cls(kept.getvalue().decode())

    def since(self, pattern: str) -> "BootLog":
        """Return the log from the pattern's last match on, or all of it if nothing matches."""
        starts = [match.start() for match in re.finditer(pattern, self._text)]
        return BootLog(self._text[max(starts, default=0) :])

    def split(self, pattern: str) -> tuple["BootLog", "BootLog"]:
        """Return the parts before and after the pattern's first match."""
        before, after, *_ = *re.split(pattern, self._text, maxsplit=1), ""
        return BootLog(before), BootLog(after)

    def has(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._text))

    def numbers(self, pattern: str) -> list[float]:
        """Return the sum of the pattern's groups for each match."""
        groups = (filter(None, match.groups()) for match in re.finditer(pattern, self._text))
        try:
            found = [sum(float(part.replace(",", "")) for part in parts) for parts in groups]
        except ValueError:
            return []
        return [figure for figure in found if figure < _LARGEST_FIGURE]

    def sums(self, pattern: str) -> dict[str, float]:
        """Add up the pattern's second group, a plain decimal, for each value of its first."""
        sums: dict[str, float] = {}
        for name, figure in re.findall(pattern, self._text):
            sums[name] = sums.get(name, 0) + float(figure)
        return sums

    def number(self, pattern: str) -> float | None:
        return next(reversed(self.numbers(pattern)), None)

    def count(self, pattern: str) -> int | None:
        return round(number) if (number := self.number(pattern)) else None
