"""List the built-in suites, and choose among them and users' files."""

from collections.abc import Iterable
from pathlib import Path

from ...errors import UsageError, suggest
from ...wire.protocols import PROTOCOLS
from ..drift_prompts import DRIFT, PROMPTS, drift_samples
from ..pooled import pooled_samples
from .base import Suite
from .chains import chains
from .files import suite_in
from .language import language
from .recall import recall
from .tools import tools

drift = Suite(DRIFT, "drift", lambda draw, at: drift_samples(at.stop, draw.openings), PROMPTS)

SUITES = {suite.name: suite for suite in (drift, recall, tools, language, chains)}


def drift_over(api: str) -> Suite:
    if PROTOCOLS[api].generates:
        return drift
    return Suite(DRIFT, "drift", lambda _, at: pooled_samples(at.stop, api), PROMPTS)


def choose_suites(
    sources: Iterable[str], api: str = "chat", route: str | None = None
) -> list[Suite]:
    """Each source is a suite's name or a file. With none, all built-in suites are chosen."""
    if not PROTOCOLS[api].generates:
        if others := [source for source in sources if source != DRIFT]:
            raise UsageError(f"`suites`: {others[0]} needs a model that writes, and `api` is {api}")
        return [drift_over(api)]
    chosen: dict[str, Suite] = {}
    for source in dict.fromkeys(sources) or SUITES:
        if source not in SUITES and not Path(source).exists():
            raise UsageError(
                f"`suites`: {source} is no file and no suite; {suggest(source, SUITES)}"
            )
        suite = SUITES.get(source) or suite_in(Path(source), route)
        if chosen.setdefault(suite.name, suite) is not suite:
            raise UsageError(f"`suites`: two are named {suite.name}; rename one file")
    if route is not None and all(suite.kind != "log" for suite in chosen.values()):
        raise UsageError("`route` selects rows of a request log, and `suites` names no log")
    return list(chosen.values())
