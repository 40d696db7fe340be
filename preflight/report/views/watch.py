"""The view of a watched tier, which is also its status page."""

from ...evidence.document import WORST_FIRST
from ...evidence.watch import Watch, WatchCause, WatchedReplica
from .model import Case, Mark, Note, Table, View, moment

_MOST_ROWS, _MOST_PASSING, _MOST_EVENTS, _MOST_NAMED = 50, 20, 30, 3
_HEADER = ["replica", "verdict", "since", "ready", "causes", "failed probes"]


def watch_view(watch: Watch) -> View:
    replicas = sorted(
        watch.replicas, key=lambda own: (WORST_FIRST.index(own.verdict), -own.failed_probes)
    )
    passing = [replica for replica in replicas if replica.verdict == "pass"]
    count = f"{len(passing)} of {len(replicas)} replicas pass"
    view = View(f"{watch.tier}: watch", [f"{count}. The verdict dates from {moment(watch.since)}."])
    if watch.revision:
        view.lead.append(f"A rollout last named the revision {watch.revision}.")
    if any(replica.ready and replica.verdict == "fail" for replica in replicas):
        view.caveat = "No replica is well, so readiness keeps those that share a fault in service."
    view.notes = [*map(_note, [*watch.causes, *watch.warnings])]

    shown = min(len(replicas) - len(passing[_MOST_PASSING:]), _MOST_ROWS)
    rows = [*map(_row, replicas[:shown])]
    folded = [" ".join([replica.base_url, *replica.codes]) for replica in replicas[shown:]]
    view.tables.append(Table("Replicas", _HEADER, rows, folded=folded))
    events = [
        [
            moment(event.at),
            event.replica or "",
            Mark(event.verdict) if event.verdict else "",
            event.message,
        ]
        for event in reversed(watch.history[-_MOST_EVENTS:])
    ]
    if events:
        view.tables.append(Table("History", ["when", "replica", "", "what"], events, is_long=True))
    view.cases = [Case("watch", watch.verdict, "; ".join(c.finding.code for c in watch.causes))]
    view.cases += (
        Case("watch", own.verdict, ", ".join(own.codes), replica=own.base_url) for own in replicas
    )
    return view


def _note(cause: WatchCause) -> Note:
    where = ", ".join(cause.replicas[:_MOST_NAMED])
    if more := len(cause.replicas[_MOST_NAMED:]):
        where += f" and {more} more"
    return Note(cause.finding, where, cause.symptoms, cause.others)


def _row(replica: WatchedReplica) -> list[str]:
    last = f", last {replica.last_fault}" if replica.last_fault else ""
    return [
        replica.base_url,
        Mark(replica.verdict),
        moment(replica.since),
        "yes" if replica.ready else "no",
        ", ".join(replica.codes),
        f"{replica.failed_probes:,} of {replica.probes:,}{last}",
    ]
