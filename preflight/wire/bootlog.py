"""Figures in an engine's boot log. A log may hold several boots, so the last match counts."""

import re

# No line of an engine's is this long, and the patterns would be slow on one that is.
_LONGEST_LINE = 50_000
_LARGEST_FIGURE = 2**53


class BootLog:
    def __init__(self, text: str) -> None:
        text = text.replace("\xa0", " ")  # As copied from a web page.
        self._text = "\n".join(line[:_LONGEST_LINE] for line in text.split("\n"))

    def since(self, pattern: str) -> "BootLog":
        """From the pattern's last match on; all of it, where there is none."""
        starts = [match.start() for match in re.finditer(pattern, self._text)]
        return BootLog(self._text[max(starts, default=0) :])

    def split(self, pattern: str) -> tuple["BootLog", "BootLog"]:
        """Before the pattern's first match, and after it."""
        before, after, *_ = *re.split(pattern, self._text, maxsplit=1), ""
        return BootLog(before), BootLog(after)

    def has(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._text))

    def numbers(self, pattern: str) -> list[float]:
        """For each match, the sum of the pattern's groups."""
        groups = (filter(None, match.groups()) for match in re.finditer(pattern, self._text))
        try:
            found = [sum(float(part.replace(",", "")) for part in parts) for parts in groups]
        except ValueError:
            return []
        return [each for each in found if each < _LARGEST_FIGURE]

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
