"""Find the parts of a secret in a text, as when a server echoes a key cut short.

Replies are masked before they are graded, so a part that an honest reply could hold by chance,
such as a word or the digits of a number, must be left alone.
"""

import base64
import html
import re
from collections.abc import Iterator
from functools import cache
from urllib.parse import quote

_SHORTEST_RANDOM, _SHORTEST_WORDS, _SHORTEST_NUMBER = 8, 12, 16
# Every part of eight characters holds one of the five-character pieces that start at every fourth.
_ANCHOR, _STRIDE = 5, 4
_NUMBER = re.compile(r"[\d.,eE+-]+")
_STRETCH = re.compile(rf"[A-Za-z\d]{{{_SHORTEST_RANDOM},}}")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_WORDS_IN_RANDOM_TEXT = 3


class Echoes:
    def __init__(self, secret: str, *, is_key: bool) -> None:
        self._secret = secret
        self._is_key = is_key

    def replace(self, text: str, mask: str) -> str:
        if len(text) < _SHORTEST_RANDOM:
            return text
        kept, position = [], 0
        for start, end in sorted(self._spans(text)):
            if start >= position:
                kept += [text[position:start], mask]
            position = max(position, end)
        return "".join([*kept, text[position:]])

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for anchor, places in _anchors(self._secret).items():
            found = text.find(anchor)
            while found >= 0:
                following = found + 1
                for form, offset in places:
                    start, end = _match_around(text, found, form, offset)
                    if self._gives_away(text[start:end]):
                        yield start, end
                        following = max(following, end)
                found = text.find(anchor, following)

    def _gives_away(self, part: str) -> bool:
        if _NUMBER.fullmatch(part):
            return len(part) >= _SHORTEST_NUMBER and len(set(part)) > _ANCHOR
        if any(len(_WORD.findall(run)) >= _WORDS_IN_RANDOM_TEXT for run in _STRETCH.findall(part)):
            return True
        is_nearly_whole = len(part) >= max(len(self._secret) - 2, _SHORTEST_RANDOM + 1)
        return self._is_key and (len(part) >= _SHORTEST_WORDS or is_nearly_whole)


def _match_around(text: str, found: int, form: str, offset: int) -> tuple[int, int]:
    """Return the longest span that agrees with `form`, less the half of any escape at its ends."""
    before = text[max(0, found - offset) : found]
    start = found - _shared_length(before[::-1], form[:offset][::-1])
    end = found + _shared_length(text[found : found + len(form) - offset], form[offset:])
    return start + text.endswith("\\", 0, start), end - text.endswith("\\", 0, end)


def _shared_length(one: str, other: str) -> int:
    differences = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


@cache
def _anchors(secret: str) -> dict[str, list[tuple[str, int]]]:
    """Map short pieces of the secret's encoded forms to each form and offset that has them."""
    raw = secret.encode(errors="replace")
    forms = {secret, quote(raw, safe=""), html.escape(secret), secret.replace("/", "\\/")}
    # In base64 it has three forms, depending on the length of what stands before it.
    forms |= {base64.b64encode(raw[skip:]).decode().rstrip("=") for skip in range(3)}
    anchors: dict[str, list[tuple[str, int]]] = {}
    for form in forms:
        for offset in range(0, len(form) - _ANCHOR + 1, _STRIDE):
            anchors.setdefault(form[offset : offset + _ANCHOR], []).append((form, offset))
    return anchors
