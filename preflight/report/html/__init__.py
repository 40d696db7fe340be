"""One HTML page with no script and no link. Jinja escapes every value that goes into it."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from ...evidence.capacity import Capacity
from ...evidence.codes import catalogue
from ...evidence.document import Document
from ...evidence.kinds import worst_first
from ...evidence.latency import Bench, Canary
from ..formats import Report
from ..text import printable
from ..views import view_of
from ..views.model import Mark, moment
from . import charts, grids
from .exchanges import failing_exchanges
from .plot import Plot
from .summary import summarise

# Shape tells the verdict as well as colour does.
_SIGNS = {"pass": "✓", "fail": "✕", "inconclusive": "?", "warning": "!", "waived": "!"}
# Messages put a model's text in quotes. The pattern consumes those, so they stay as they came.
_QUOTE_OR_CODE = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1)[^\\])*\1|`([^`\n]+)`""")


@cache
def _page() -> Template:
    """Compile the templates once, since a watcher renders its status page again and again."""
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters["prose"] = _prose
    environment.tests["mark"] = lambda cell: isinstance(cell, Mark)
    return environment.get_template("page.html")


def render(report: Report) -> str:
    return _page().render(
        report=report,
        summary=summarise(report),
        parts=[_part(document, report) for document in worst_first(report.parts)],
        appendix=[_part(document, report) for document in report.appendix],
        calendar=grids.calendar(report.histories),
        trends={
            history.tier: plots for history in report.histories if (plots := charts.trends(history))
        },
        signs=_SIGNS,
        codes=catalogue(),
    )


def _part(document: Document, report: Report) -> dict[str, object]:
    return {
        "document": document,
        "view": view_of(document),
        "when": moment(document.started_at),
        "plots": _plots(document),
        "heat": grids.heat_map(document) if isinstance(document, Capacity) else None,
        "replay": report.replay_command(document),
        "exchanges": failing_exchanges(document, report.store, report.show_prompts),
    }


def _plots(document: Document) -> list[Plot]:
    if isinstance(document, Bench):
        return charts.rate_plots(document)
    return charts.canary_plots(document) if isinstance(document, Canary) else []


def _prose(text: str) -> Markup:
    """Escape the text, and render what stands between backticks as code."""
    shown, html, end = str(_shown(str(text))), Markup(), 0
    if "`" not in shown:
        return escape(shown)
    for match in _QUOTE_OR_CODE.finditer(shown):
        if match[2]:
            html += shown[end : match.start()] + Markup("<code>{}</code>").format(match[2])
            end = match.end()
    return html + shown[end:]


def _shown(value: object) -> object:
    """Escape control characters except line ends. Markup, a subclass of str, is left alone."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value
