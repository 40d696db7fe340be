"""The simulator's own tokenizer and chat template."""

import re
from collections.abc import Iterable

_TOKEN = re.compile(r" ?[A-Za-z]{1,7}| ?\d|\s+|.")


def split(text: str) -> list[str]:
    return _TOKEN.findall(text)


def render(turns: Iterable[tuple[str, str]]) -> str:
    return "".join(f"<|{role}|>\n{text}\n" for role, text in turns) + "<|assistant|>\n"
