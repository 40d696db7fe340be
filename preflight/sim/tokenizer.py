"""The simulator's own tokenizer and chat template."""

import re
from collections.abc import Iterable

_TOKEN = re.compile(r" ?[A-Za-z]{1,7}| ?\d|\s+|.")


def split(text: str) -> list[str]:
    return _TOKEN.findall(text)


def render(turns: Iterable[tuple[str, str]]) -> str:
    return "".join(f"<|{role}|>\n{text}\n" for role, text in turns) + "<|assistant|>\n"


class Vocabulary:
    """A token gets its id when it is first seen."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}

    def encode(self, text: str) -> list[int]:
        return [self._ids.setdefault(token, len(self._ids)) for token in split(text)]

    def decode(self, ids: list[int]) -> str:
        return "".join(map(list(self._ids).__getitem__, ids))
