"""Compare prompts as text, allowing for dates and for the layout of JSON."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DATE = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
    rf"(?:\d{{4}}[-/]\d\d[-/]\d\d|\d\d/\d\d/\d{{4}}"
    rf"|\d\d? {_MONTH},? \d{{4}}|{_MONTH} +\d\d?,? \d{{4}})"
    r"|\b\d\d:\d\d(?::\d\d)?\b"
)
_OBJECT = re.compile(r'\{\s*"')
_BEFORE, _AFTER = 24, 48
# A serve's text is untrusted, and each unclosed object costs a pass over the rest of it.
_MOST_OBJECTS = 200


def canonical(text: str) -> str:
    """Return the text with its dates masked, and its JSON objects in one layout."""
    # Writing ü as \u00fc changes what the model reads, so parsing must not undo it.
    kept = text.replace("\\u", "\\\\u")
    one_layout = with_json(kept, lambda value, _: _dumps(_without_defaults(value), sort_keys=True))
    return _DATE.sub("(date)", one_layout.replace("\\\\u", "\\u"))


def respaced(text: str) -> set[str]:
    """Return the text with its tools, its calls, both or neither written without spaces."""

    def compact(tools: bool, calls: bool) -> str:
        def write(value: Any, written: str) -> str:
            if '"properties"' in written:
                return _dumps(value, separators=(",", ":")) if tools else written
            return _dumps(value, separators=(",", ":")) if calls else written

        return with_json(text, write)

    spaced = with_json(text, lambda value, _: _dumps(value))
    return {spaced} | {compact(tools, calls) for tools in (False, True) for calls in (False, True)}


def with_json(text: str, write: Callable[[Any, str], str]) -> str:
    """Replace each outermost JSON object by `write(its value, its text)`."""
    pieces, done, at = [], 0, 0
    for _ in range(_MOST_OBJECTS):
        if not (found := _OBJECT.search(text, at)):
            break
        try:
            value, at = json.JSONDecoder().raw_decode(text, found.start())
            pieces += [text[done : found.start()], write(value, text[found.start() : at])]
            done = at
        except (ValueError, RecursionError):
            at = found.end()
    return "".join([*pieces, text[done:]])


def text_difference(prompts: Sequence[str], served: str) -> str | None:
    """Quote where the served text departs from the nearest of the prompts, if it matches none."""
    got, wanted = canonical(served), [canonical(prompt) for prompt in prompts]
    if got in wanted:
        return None
    nearest = max(wanted, key=lambda prompt: shared_start(prompt, got))
    at = shared_start(nearest, got)
    # A quote that begins inside a marker or a word is hard to read.
    if begun := re.search(r"(<[^\s<>]{0,30}|\w{1,30})\Z", got[max(0, at - 31) : at]):
        at -= len(begun[0])
    place = f"after {got[max(0, at - _BEFORE) : at]!r}" if at else "at the start"
    ours, theirs = (
        repr(rest) if (rest := text[at : at + _AFTER]) else "nothing more"
        for text in (nearest, got)
    )
    return f"{place} the model's template has {ours}, and the serve has {theirs}"


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _dumps(value: Any, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=False, **layout)


def _without_defaults(value: Any) -> Any:
    """Drop the fields that engines fill in when they parse a tool."""
    if not isinstance(value, dict):
        return value
    return {
        key: _without_defaults(item)
        for key, item in value.items()
        if item is not None and not (key in ("strict", "defer_loading") and item is False)
    }
