"""Figures in an engine's boot log. A log may hold several boots, so the last match counts."""

import re


class BootLog:
    def __init__(self, text: str) -> None:
        self._text = text.replace("\xa0", " ")  # As copied from a web page.

    def number(self, pattern: str) -> float | None:
        """The sum of the pattern's groups."""
        *_, last = None, *re.finditer(pattern, self._text)
        try:
            return last and sum(float(part.replace(",", "")) for part in last.groups() if part)
        except ValueError:
            return None

    def count(self, pattern: str) -> int | None:
        return round(number) if (number := self.number(pattern)) else None
