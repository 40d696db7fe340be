"""Read a file of NAME=value lines, and expand its variables as Docker Compose does."""

import re
from collections.abc import Iterator, Mapping
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from ..errors import UsageError
from .text import MIB, read_text

_LARGEST_FILE = MIB
_LARGEST_EXPANSION = 4 * MIB
_TOKEN = re.compile(
    r"\$(?P<bare>[A-Za-z_]\w*)|\$\{(?P<name>\w+)(?P<operator>\}|:?[-+?])|\$[${]|\\\$|[^$}\\]+|."
)


def read_env_file(path: Path, environment: dict[str, str]) -> dict[str, str]:
    """Return `environment` with the file's variables added. Errors quote none of the file."""
    # `dotenv_values` would skip a bad line, knows only ${NAME:-default}, and has no size limit.
    variables, size = dict(environment), 0
    for name, value, (source, line), is_bad in parse_stream(
        StringIO(read_text(path, _LARGEST_FILE))
    ):
        line += source.removesuffix(source.lstrip()).count("\n")
        place = f"{path}: line {line}"
        if is_bad:
            raise UsageError(f"{place} is not NAME=value")
        if name is None or value is None:
            continue
        is_literal = source.partition("=")[2].lstrip().startswith("'")
        parts = [value] if is_literal else list(_expand(value, variables, place))
        if (size := size + sum(map(len, parts))) > _LARGEST_EXPANSION:
            raise UsageError(f"{place}: the values expand to over {_LARGEST_EXPANSION // MIB} MiB")
        variables[name] = "".join(parts)
    return variables


def _expand(text: str, variables: Mapping[str, str], place: str) -> Iterator[str]:
    # There is one entry for the text and one for each open brace: whether its text is used.
    used = [True]
    for token in _TOKEN.finditer(text):
        if operator := token["operator"]:
            value = variables.get(token["name"])
            is_set = bool(value) if operator[0] == ":" else value is not None
            if used[-1] and not is_set and operator[-1] == "?":
                raise UsageError(f"{place} requires a variable that is not set")
            if used[-1] and value and operator[-1] != "+":
                yield value
            if operator != "}":
                used.append(used[-1] and is_set == (operator[-1] == "+"))
        elif token[0] == "}" and len(used) > 1:
            used.pop()
        elif token[0] == "${":
            raise UsageError(f"{place}: expected ${{NAME}}; single quotes keep a $ as it is")
        elif used[-1]:
            # A $word that names no variable stays, since it may be part of a password.
            yield "$" if token[0] in ("$$", "\\$") else variables.get(token["bare"], token[0])
    if len(used) > 1:
        raise UsageError(f"{place}: a ${{ is not closed")
