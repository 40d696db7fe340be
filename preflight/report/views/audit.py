"""The view of an audit."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from ...config.tier import BARE_TIER
from ...evidence.audit import Audit, Outlier, Rate
from ...generate.chance import highest_unseen_rate
from .model import Case, Note, Table, View, figure, moment

_CODES_SHOWN = 3
# A terminal shows no longer table.
_MOST_ROWS = 30


def audit_view(audit: Audit) -> View:
    view = View(f"{audit.tier}: audit", [_summary(audit), *map(_outlier, audit.outliers)])
    if audit.set_aside:
        told = ", ".join(f"{count:,} {reason}" for reason, count in audit.set_aside.items())
        view.lead.append(f"Requests that are not counted: {told}.")
    serve = "--base-url URL" if audit.tier == BARE_TIER else f"--tier {audit.tier}"
    examples = {fault.code: fault for fault in audit.faults}
    for found in audit.findings:
        if fault := examples.get(found.code):
            again = f"preflight replay {shlex.quote(fault.row)} {serve}"
            view.notes.append(Note(found, others=[*filter(None, [fault.quote])], curl=again))
        else:
            view.notes.append(Note(found))
        if found.verdict != "pass":
            view.cases.append(Case(found.code, found.verdict, found.message))
    period = "hour, UTC" if audit.period_hours == 1 else f"{audit.period_hours} hours, UTC"
    hours = [*_with_clean_runs_merged(audit.by_hour)]
    tables = {"backend": audit.by_backend, "model": audit.by_model, period: hours}
    for name, rates in (tables | {"kind of request": audit.by_kind}).items():
        if rates:
            header = ["", "replies", "faults", "rate", "commonest"]
            is_long = len(rates) > _MOST_ROWS
            view.tables.append(Table(f"By {name}", header, [*map(_row, rates)], is_long=is_long))
    return view


def _with_clean_runs_merged(hours: list[Rate]) -> Iterator[Rate]:
    """A day of zeros would push the findings off the screen."""
    for has_faults, group in groupby(hours, lambda hour: bool(hour.faulty)):
        run = [*group]
        if has_faults or len(run) == 1:
            yield from run
        else:
            name = f"{run[0].name} and {len(run) - 1} more"
            yield Rate(name=name, graded=sum(hour.graded for hour in run))


def _summary(audit: Audit) -> str:
    where = ", ".join(audit.logs) if len(audit.logs) < 4 else f"{len(audit.logs):,} logs"
    where += f", for {audit.route}" if audit.route else ""
    if audit.faulty:
        return f"{where}: {audit.faulty:,} of {audit.graded:,} replies have a fault."
    if not audit.graded:
        return f"{where}: no reply was graded."
    if audit.verdict != "pass":
        return f"{where}: none of the {audit.graded:,} replies that were graded breaks a rule."
    bound = 100 * highest_unseen_rate(audit.graded)
    return f"{where}: no fault in {audit.graded:,} replies, so the rate is under {figure(bound)}%."


def _outlier(outlier: Outlier) -> str:
    line = (
        f"{outlier.backend} stands out: {outlier.fault_rate:.2%} of its replies have a fault, "
        f"against {outlier.others_rate:.2%} of the others'."
    )
    began = "That began at" if outlier.was_healthy_before else "Its first fault was at"
    return f"{line} {began} {moment(outlier.since)}." if outlier.since else line


def _row(rate: Rate) -> list[str]:
    share = "unknown" if rate.fault_rate is None else f"{rate.fault_rate:.2%}"
    codes = ", ".join([*rate.codes][:_CODES_SHOWN])
    return [rate.name, f"{rate.graded:,}", f"{rate.faulty:,}", share, codes]
