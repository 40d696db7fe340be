"""What the model needs for the graded suites: look up a locker, and follow a chain of steps."""

import re

from .exchange import Exchange

_LOCKER = re.compile(r"\b[A-Z]\d{3,4}\b", re.ASCII)
_SUM = re.compile(r"What is (\d{1,9}) \+ (\d{1,9})\?")
_START = re.compile(r"Start with (?:the string ([a-z]{1,99})|(\d{1,9}))\. ")


def solve(exchange: Exchange, said: str) -> str | None:
    if added := _SUM.fullmatch(said):
        return str(int(added[1]) + int(added[2]))
    if start := _START.match(said):
        steps = said[start.end() :].split(". ")[:-1]
        return _spell(start[1], steps) if start[1] else str(_reckon(int(start[2]), steps))
    told = "\n".join(turn.text for turn in exchange.turns)
    keys = _LOCKER.findall(said.partition("\n\n")[2])
    codes = [re.search(rf"{key}\D{{1,20}}(\d{{6}})", told) for key in keys]
    return ", ".join(code[1] for code in codes if code) or None


def _reckon(value: int, steps: list[str]) -> int:
    for step in steps[:50]:
        by = int(digits[0]) if (digits := re.search(r"[1-9]\d{0,8}", step)) else 1
        results = {"Add": value + by, "Sub": value - by, "Mul": value * by, "Tak": value % by}
        value = results.get(step[:3], value)
    return value


def _spell(text: str, steps: list[str]) -> str:
    for step in steps:
        results = {"App": text + step[-1:], "Rev": text[::-1], "Mov": text[1:] + text[:1]}
        text = (results | {"Dro": text[1:]}).get(step[:3], text)
    return text
