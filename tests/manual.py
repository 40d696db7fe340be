"""Follow a page of the manual as a reader would: save its files, and run its commands."""

import re
import shlex
from pathlib import Path

from tests.conftest import ROOT

BLOCK = re.compile(r'(?s)```(\w+)(?: title="(.*?)")?\n(.*?)```')


def follow(page, run, replacements):
    """Return what each command printed.

    A block with a title is added to the file of that name. `run` takes a command's words and the
    expected exit code, which is 0 unless a comment on that line says "exits N".
    """
    text, printed = (ROOT / "docs" / page).read_text(), []
    for old, new in replacements.items():
        text = text.replace(old, new)
    for kind, file, block in BLOCK.findall(text):
        if file:
            with Path(file).open("a") as opened:
                opened.write(block)
        for line in block.splitlines() if kind == "sh" else ():
            if words := shlex.split(line, comments=True):
                expected = re.search(r"# exits (\d)", line)
                printed.append(run(words, int(expected[1]) if expected else 0))
    return printed


def address(url):
    return url.removeprefix("http://").removesuffix("/v1")
