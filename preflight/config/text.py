"""Read and decode users' files, in whatever encoding their editor or shell chose."""

import errno
import io
import json
from pathlib import Path
from typing import TextIO

from ..errors import UsageError

MIB = 2**20


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the file's bytes, or raise OSError as soon as there are more than `limit`."""
    data = io.BytesIO()
    with path.open("rb") as file:
        while chunk := file.read(MIB):
            data.write(chunk)
            if data.tell() > limit:
                raise OSError(errno.EFBIG, f"it is over {limit / MIB:g} MiB", str(path))
    return data.getvalue()


def read_text(path: Path, limit: int = 128 * MIB) -> str:
    """Return the file's text, without a byte-order mark and with LF line ends."""
    try:
        return decoded(read_bytes(path, limit), "strict")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None


def decoded(data: bytes, errors: str = "replace") -> str:
    return data.decode(encoding_of(data), errors).replace("\r\n", "\n").replace("\r", "\n")


def text_stream(file: io.BufferedReader, errors: str = "strict") -> TextIO:
    """Decode a file as it is read."""
    return io.TextIOWrapper(file, encoding_of(file.peek(3)), errors)


def encoding_of(start: bytes) -> str:
    """Return the encoding that a byte-order mark names, or else UTF-8."""
    # Given a fourth byte, it would also guess from NULs, with which a rotated log may begin.
    return json.detect_encoding(start[:3])
