"""The built-in suites, and the choice among them and users' files."""

from collections.abc import Iterable
from pathlib import Path

from ...errors import UsageError, suggest
from ..drift_prompts import DRIFT, PROMPTS, drift_samples
from .base import Suite
from .chains import chains
from .files import suite_in
from .language import language
from .recall import recall
from .tools import tools

drift = Suite(DRIFT, "drift", lambda draw, at: drift_samples(at.stop, draw.openings), PROMPTS)

SUITES = {suite.name: suite for suite in (drift, recall, tools, language, chains)}


def choose_suites(sources: Iterable[str]) -> list[Suite]:
    """Each source is a suite's name or a file. With none, all that are built in."""
    chosen: dict[str, Suite] = {}
    for source in dict.fromkeys(sources) or SUITES:
        if source not in SUITES and not Path(source).exists():
            raise UsageError(
                f"`suites`: {source} is no file and no suite; {suggest(source, SUITES)}"
            )
        suite = SUITES.get(source) or suite_in(Path(source))
        if chosen.setdefault(suite.name, suite) is not suite:
            raise UsageError(f"`suites`: two are named {suite.name}; rename one file")
    return list(chosen.values())
