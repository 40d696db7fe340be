"""Text from a model or a server, made safe to show."""

import re

# Control characters, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Return one line, with every character escaped that a terminal or XML parser would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
