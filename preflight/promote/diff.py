"""A diff of two router configs that is safe to show and to keep."""

from collections.abc import Iterator, Mapping
from difflib import unified_diff
from pathlib import Path

from ..config.text import decoded
from .masking import Masking
from .version import Version


def masking_for(live: Path, *versions: Version) -> Masking:
    texts = [(live, version.text) for version in versions]
    included = (data for version in versions for data in version.included.values())
    return Masking([*texts, *((Path("included.yaml"), decoded(data)) for data in included)])


def masked_diff(live: Path, old: Version, new: Version, before: Mapping[Path, bytes] = {}) -> str:
    """Diff two configs. `before` has any included files that the last promotion kept."""
    masking = masking_for(live, old, new, Version(live, b"", included=dict(before)))
    lines = list(_changes(masking, str(old.name), old.data, str(new.name), new.data))
    for path in old.included | new.included:
        # A file that both include was edited in place, if at all, so only a record shows how.
        is_shared = path in old.included and path in new.included
        was = before.get(path) if is_shared else old.included.get(path, b"")
        name = (
            f"{path} (included)" if was is not None else f"{path} (no earlier state is on record)"
        )
        lines += _changes(
            masking, name, was or b"", f"{path} (included)", new.included.get(path, b"")
        )
    return "\n".join(lines)


def _changes(
    masking: Masking, old_name: str, old: bytes, new_name: str, new: bytes
) -> Iterator[str]:
    # Lines are compared before they are masked, so that a changed key shows as a changed line.
    sides = [decoded(data).splitlines() for data in (old, new)]
    for number, line in enumerate(
        unified_diff(sides[0], sides[1], old_name, new_name, lineterm="")
    ):
        yield line if number < 2 or line.startswith("@@") else line[0] + masking.line(line[1:])
