"""Read a file that a person saved, in whatever encoding their editor chose."""

import codecs
from pathlib import Path

from ..errors import UsageError


def read_text(path: Path, errors: str = "strict") -> str:
    """The file's text, without a byte-order mark and with LF line ends."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    try:
        return decoded(raw, errors)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None


def decoded(raw: bytes, errors: str = "replace") -> str:
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if utf16 else "utf-8-sig", errors)
    return text.replace("\r\n", "\n").replace("\r", "\n")
