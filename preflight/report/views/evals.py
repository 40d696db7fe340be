"""Views of eval and compare."""

from collections.abc import Sequence

from ...evidence.document import verdict_of
from ...evidence.evals import Comparison, Drift, Eval, Side, SuiteComparison, SuiteResult
from ...evidence.privacy import private_suites
from ...wire.untrusted import one_line
from .model import Case, Mark, Note, Table, View, describe_serve, moment

_CHANGED = {True: "yes", False: "no", None: "not known"}
_WORSE = {"fail": "yes", "pass": "no", "inconclusive": "not known", None: "not asked"}
_BRIEF_FLIPS = 4
_BRIEF_CELL = 34


def eval_view(result: Eval) -> View:
    lead = [f"{describe_serve(result)}, seed {result.seed}"]
    view = View(f"{result.tier}: eval", lead, [*map(Note, result.findings)])
    view.caveat = _privacy(result)
    if any(suite.answered < suite.samples for suite in result.suites):
        view.lead.append("The finished samples are kept; go on with `preflight eval --resume`.")
    rows = [
        [
            _name(suite),
            f"{suite.answered:,} of {suite.samples:,}",
            f"{suite.errors:,}",
            "" if suite.accuracy is None else f"{suite.accuracy:.1%}",
            "" if suite.noise is None else f"{suite.noise:.4f}",
        ]
        for suite in result.suites
    ]
    view.add_table("Suites", ["suite", "answered", "errors", "accuracy", "noise"], rows)
    return view


def comparison_view(result: Comparison) -> View:
    sides = f"{_side(result.candidate)} against {_side(result.control)}"
    changed = _CHANGED[result.changed] if result.drift else "not asked"
    lead = [
        f"{sides}; simulated" if result.simulated else sides,
        f"Did it change: {changed}. Is it worse: {_is_worse(result)}.",
    ]
    view = View(f"{result.tier}: compare", lead, [*map(Note, result.findings)])
    view.caveat = _privacy(result)
    if drift := result.drift:
        _add_strata(view, "Drift", drift)
        codes = ("model-changed", "drift-unknown")
        verdict = verdict_of(found for found in result.findings if found.code in codes)
        view.cases.append(Case("drift", verdict, drift.detail))
        view.lead += [drift.detail] if drift.changed is False else []
    for suite in result.suites:
        if suite.drift and suite.drift != result.drift:
            _add_strata(view, f"Drift on {suite.name}", suite.drift)
    allowed = f"Accuracy; a drop of {_points(result.max_drop)} points is allowed"
    add_suites(view, allowed, result.suites)
    return view


def _is_worse(result: Comparison) -> str:
    if result.graded != "pass":
        return _WORSE[result.graded]
    if any(found.code == "samples-missing" for found in result.findings):
        return _WORSE["inconclusive"]
    is_graded = any(suite.kind != "log" for suite in result.suites)
    return _WORSE["pass"] + ("" if is_graded else ", in what shows with no expected answer")


def add_suites(view: View, title: str, suites: Sequence[SuiteComparison]) -> None:
    header = ["suite", "verdict", "samples", "control", "candidate", "drop", "lost", "gained"]
    view.add_table(title, header, [*map(_suite_row, suites)])
    for suite in suites:
        view.cases.append(Case(_where(suite), suite.verdict, f"a drop of {_drop(suite)} points"))
        rows = [[name, *map(str, counts)] for name, counts in suite.outcomes.items()]
        view.add_table(f"Outcomes of {_where(suite)}", ["outcome", "control", "candidate"], rows)
        _add_flips(view, suite)


def _add_strata(view: View, title: str, drift: Drift) -> None:
    rows = [
        [
            stratum.name,
            str(stratum.prompts),
            f"{stratum.value:.4f} ({stratum.low:.4f} to {stratum.high:.4f})",
            f"{stratum.noise:.4f}",
            "moved" if stratum.moved else "",
        ]
        for stratum in drift.strata
    ]
    view.add_table(
        f"{title}, by {drift.method}", ["stratum", "prompts", "drift", "noise", ""], rows
    )


def _add_flips(view: View, suite: SuiteComparison) -> None:
    if not suite.flips:
        return
    words = {True: "lost", False: "gained"}
    title = f"Answers of {_where(suite)}, lost and gained"
    if not any(flip.asked or flip.control or flip.candidate for flip in suite.flips):
        cited = [
            [word, ", ".join(ids)]
            for lost, word in words.items()
            if (ids := [flip.id for flip in suite.flips if flip.lost == lost])
        ]
        view.add_table(f"{title} (--show-prompts prints their text)", ["", "rows"], cited)
        return
    rows = [[words[f.lost], f.id, f.asked, f.expected, f.control, f.candidate] for f in suite.flips]
    header = ["", "sample", "asked", "expected", "control", "candidate"]
    shown = [[row for row in rows if row[0] == word][:_BRIEF_FLIPS] for word in words.values()]
    # A log expects nothing, so its rows are told apart by what they ask.
    middle = 2 if suite.kind == "log" else 3
    brief = [
        [row[0], *(one_line(row[column], _BRIEF_CELL) for column in (middle, 4, 5))]
        for row in [[suite.name, *header[1:]], *shown[0], *shown[1]]
    ]
    view.tables.append(Table(title, header, rows, brief))


def _suite_row(suite: SuiteComparison) -> list[str]:
    shares = (f"{share:.1%}" for share in (suite.control, suite.candidate))
    flips = (f"{count:,}" for count in (suite.lost, suite.gained))
    name = _name(suite) + _where(suite).removeprefix(suite.name)
    return [name, Mark(suite.verdict), f"{suite.samples:,}", *shares, _drop(suite), *flips]


def _where(suite: SuiteComparison) -> str:
    return f"{suite.name} on {suite.replica}" if suite.replica else suite.name


def _drop(suite: SuiteComparison) -> str:
    return f"{_points(suite.drop)} ({_points(suite.low)} to {_points(suite.high)})"


def _points(share: float) -> str:
    return f"{round(100 * share, 1) + 0:g}"


def _name(suite: SuiteResult | SuiteComparison) -> str:
    return f"{suite.name}, level {suite.level}" if suite.level else suite.name


def _side(side: Side) -> str:
    when = moment(side.measured_at) if side.measured_at and not side.requests else None
    told = ", ".join(filter(None, [side.model, when]))
    return f"{side.source} ({told})" if told else side.source


def _privacy(result: Eval | Comparison) -> str:
    own = ", ".join(private_suites(result.suites))
    return own and f"The evidence holds your users' prompts from {own}, and the answers to them."
