"""A router's config as tables, with the files that it includes."""

import os
import tomllib
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ..config.text import MIB, decoded, read_bytes

# A config of a thousand routes has about 300 KB. The limit also holds for all includes together.
LARGEST_FILE = 4 * MIB
_MOST_INCLUDES = 1000
_MOST_VALUES = 200_000


class UnparsedError(ValueError):
    """The router could not load this config."""


class _BoundedLoader(yaml.SafeLoader):
    """Count values as they are parsed. An alias counts as all that it stands for."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._count = 0
        self._sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        before = self._count
        node = super().compose_node(parent, index)
        self._count += self._sizes.get(node, 1)
        self._sizes[node] = self._count - before
        if self._count > _MOST_VALUES:
            raise OverflowError
        return node


def parse(path: Path, text: str) -> Any:
    """Return the file's tables, or None for an unknown format. Errors quote none of the file."""
    is_toml = path.suffix.lower() == ".toml"
    try:
        return tomllib.loads(text) if is_toml else yaml.load(text, _BoundedLoader)
    except OverflowError:
        raise UnparsedError(f"{path} has over {_MOST_VALUES:,} values") from None
    except tomllib.TOMLDecodeError as error:
        place = str(error).rpartition("(")[2].removesuffix(")")
        raise UnparsedError(f"{path} is not valid TOML {place}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        if path.suffix.lower() not in (".yaml", ".yml", ".toml"):
            return None
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        raise UnparsedError(f"{path} is not valid {'TOML' if is_toml else 'YAML'}{line}") from None


def load(
    live: Path, text: str, name: Path | None = None, kept: Mapping[Path, bytes] = {}
) -> tuple[Any, dict[Path, bytes]]:
    """Parse `text` as the router would if it were the file `live`. Errors call it `name`.

    Return the merged tables, or None for an unknown format, and the included files.
    `kept` holds earlier contents of included files, to be read in place of those on disk.
    LiteLLM joins the lists of included files, and lets their other top-level keys replace ours.
    """
    # The router goes by the live file's suffix; a candidate may be called router.yaml.new.
    tables = parse((name or live).with_suffix(live.suffix), text)
    if not isinstance(tables, dict) or live.suffix.lower() == ".toml":
        return tables, {}
    merged, included = dict(tables), dict[Path, bytes]()
    waiting = deque(_includes(tables, live, live))
    while waiting:
        if (path := waiting.popleft()) in included or path == _normalised(live):
            continue
        if path not in kept and not path.is_file():
            raise UnparsedError(f"it includes {path}, and there is no such file")
        if len(included) >= _MOST_INCLUDES:
            raise UnparsedError(f"it includes over {_MOST_INCLUDES} files")
        included[path] = kept[path] if path in kept else read_bytes(path, LARGEST_FILE)
        if sum(map(len, included.values())) > LARGEST_FILE:
            raise UnparsedError(f"the files that it includes are over {LARGEST_FILE / MIB:g} MiB")
        if not isinstance(more := parse(path.with_suffix(".yaml"), decoded(included[path])), dict):
            raise UnparsedError(f"it includes {path}, which is empty or not a YAML mapping")
        waiting += _includes(more, path, live)
        for key, value in more.items():
            joins = isinstance(value, list) and isinstance(merged.get(key), list)
            merged[key] = merged[key] + value if joins else value
    return merged, included


def _includes(tables: dict[str, Any], declared_in: Path, root: Path) -> list[Path]:
    names = tables.get("include", [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UnparsedError("include must be a list of files")
    # A name is relative to the file that includes it or, failing that, to the main file.
    places = [[_normalised(file.parent / name) for file in (declared_in, root)] for name in names]
    return [next(filter(os.path.exists, pair), pair[0]) for pair in places]


def _normalised(path: Path) -> Path:
    return Path(os.path.normpath(path))
