"""Read a card's memory with nvidia-smi."""

import csv
from pathlib import Path

from ..config.deployment import Gpu
from ..wire.commands import CommandError, run_command

_COLUMNS = ("index", "uuid", "memory.total", "memory.used")
_TIMEOUT_S = 30


async def read_card(gpu: Gpu, folder: Path) -> list[int]:
    """Return the card's total memory and its used memory, in MiB."""
    query = [f"--query-gpu={','.join(_COLUMNS)}", "--format=csv"]
    output = await run_command([*gpu.smi_command, *query], folder, _TIMEOUT_S)
    rows = list(csv.reader(output.splitlines(), skipinitialspace=True))
    # ssh may print a banner before the header, which names the columns and their units.
    header = next((row for row in rows if "memory.used [MiB]" in row), _COLUMNS)
    names = [name.removesuffix(" [MiB]") for name in header]
    column, wanted = ("uuid", gpu.uuid) if gpu.uuid else ("index", str(gpu.index))
    for card in (dict(zip(names, row, strict=False)) for row in rows):
        if card.get(column) == wanted:
            try:
                return [int(card[key].removesuffix(" MiB")) for key in _COLUMNS[2:]]
            except (KeyError, ValueError):
                raise CommandError("the card does not report its memory", output) from None
    raise CommandError(f"no card has the {column} {wanted}", output)
