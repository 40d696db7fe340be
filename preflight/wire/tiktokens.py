"""Count tokens locally, for a serve that reports no counts."""

import base64
from collections.abc import Callable
from pathlib import Path

from ..errors import UsageError

# A .tiktoken file holds ranks only. This splits text much as the encodings that use the format do:
# words with their leading space, digits in threes, runs of punctuation, and white space.
_PIECES = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def load_counter(tokenizer: str) -> Callable[[str], int]:
    """`tokenizer` is a .tiktoken file, or the name of an encoding, which tiktoken downloads."""
    import tiktoken

    try:
        if tokenizer.endswith(".tiktoken"):
            rows = (line.split() for line in Path(tokenizer).read_bytes().splitlines() if line)
            ranks = {base64.b64decode(token): int(rank) for token, rank in rows}
            if any(bytes([byte]) not in ranks for byte in range(256)):
                raise ValueError("it has no rank for some single bytes")
            encoding = tiktoken.Encoding(
                "local", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={}
            )
        else:
            encoding = tiktoken.get_encoding(tokenizer)
    except (OSError, ValueError) as error:
        raise UsageError(f"tokenizer {tokenizer!r}: {str(error).splitlines()[0]}") from None
    return lambda text: len(encoding.encode_ordinary(text))
