"""Views of a night and of a pinned baseline."""

from ...evidence.nightly import Baseline, Night
from .evals import add_suites
from .latency import metric_row
from .model import Case, Mark, Note, View, amount, describe_serve, interval, label, moment

_LABELS = {
    "failing": "Failing",
    "fixed": "Fixed",
    "warning": "Warning",
    "serve": "Changed",
    "latency": "Slower",
    "support": "Support changed",
}


def night_view(night: Night) -> View:
    serve = describe_serve(night)
    view = View(f"{night.tier}: night", [serve, *_changes_in_words(night)])
    if night.baseline_run_id is None:
        view.lead.append("There is no baseline yet: the first run that passes becomes it.")
    elif not night.changes and not night.findings:
        view.lead.append(f"Nothing has changed since the baseline, {night.baseline_run_id}.")
    if night.left_out and not night.left_out_parts:
        view.lead.append(
            f"The serve had users, so these were left out: {', '.join(night.left_out)}."
        )
    if night.latency_note:
        view.lead.append(f"Latency is {night.latency_note}.")
    view.notes = [*map(Note.of, night.causes)]
    view.notes += map(Note, night.findings)

    labels = {name: label(status, name in night.waived) for name, status in night.statuses.items()}
    rows = [[name, Mark(status)] for name, status in labels.items()]
    view.add_table("Checks", ["check", "status"], rows)
    if night.latency_ratios:
        header = ["metric", "verdict", "baseline", "tonight", "ratio"]
        view.add_table("Latency", header, [*map(metric_row, night.latency_ratios)])
    else:
        rows = [[m.name, amount(m.name, m.value), interval(m)] for m in night.latency]
        view.add_table("Latency", ["metric", "tonight", "95% interval"], rows)

    for name, status in labels.items():
        causes = (cause.finding for cause in night.causes if name in cause.checks)
        view.cases.append(Case(name, status, "; ".join(f"{f.code}: {f.message}" for f in causes)))
    add_suites(view, "Accuracy against the baseline", night.suites)
    for metric in night.latency_ratios:
        # A night's unsettled ratio is no alarm.
        status = "skipped" if metric.verdict == "inconclusive" else metric.verdict
        view.cases.append(Case(metric.name, status, str(metric)))
    return view


def baseline_view(pinned: Baseline) -> View:
    lead = [
        f"Nights are now compared with the run {pinned.baseline_run_id},",
        "and their latency with the first three passing nights since it.",
    ]
    if pinned.has_reference:
        lead.append("The serve's answers are kept as the reference for drift.")
    return View(f"{pinned.tier}: baseline", [" ".join(lead)])


def _changes_in_words(night: Night) -> list[str]:
    """Return one line for each kind of change and the night on which it began."""
    lines: dict[tuple[str, str], dict[str, list[str]]] = {}
    for change in night.changes:
        label = "No verdict" if change.after == "inconclusive" else _LABELS[change.kind]
        is_new = change.since_run_id == night.run_id
        since = "as of tonight" if is_new else f"since {moment(change.since)}"
        has_moved = change.kind in ("serve", "support")
        moved = f" from {change.before} to {change.after}" if has_moved else ""
        where = lines.setdefault((label, since), {}).setdefault(change.subject + moved, [])
        where += filter(None, [change.replica])
    return [
        f"{label} {since}: {', '.join(what + _on(urls, night) for what, urls in told.items())}."
        for (label, since), told in lines.items()
    ]


def _on(replicas: list[str], night: Night) -> str:
    if len(replicas) == len(night.replicas) > 1:
        return " on every replica"
    return f" on {' and '.join(replicas)}" if replicas else ""
