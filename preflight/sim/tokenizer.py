"""The simulator's own tokenizer and chat template."""

import re
import sys
from collections.abc import Iterable
from functools import lru_cache

_TOKEN = re.compile(r" ?[A-Za-z]{1,7}| ?\d|\s+|.")
_NOT_ASCII = 2**51


def split(text: str) -> list[str]:
    return _TOKEN.findall(text)


def render(turns: Iterable[tuple[str, str]]) -> str:
    return "".join(f"<|{role}|>\n{text}\n" for role, text in turns) + "<|assistant|>\n"


@lru_cache(maxsize=4096)
def id_of(token: str) -> int:
    """A token's id spells the token, so every simulator has the same vocabulary."""
    if not token.isascii():
        return -ord(token[-1]) % _NOT_ASCII
    letters = token.removeprefix(" ")[:7].encode()
    return 2 * sum(byte << 7 * place for place, byte in enumerate(letters)) + (token[0] == " ")


@lru_cache(maxsize=4096)
def token_of(token_id: int) -> str:
    if 0 < _NOT_ASCII - token_id <= sys.maxunicode:
        return chr(_NOT_ASCII - token_id)
    letters = (token_id >> 1 + 7 * place & 127 for place in range(7))
    return " " * (token_id % 2) + bytes(filter(None, letters)).decode()
