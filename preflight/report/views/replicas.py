"""What a view gains where a tier has several replicas."""

from collections import defaultdict
from collections.abc import Sequence

from ...evidence.nightly import Night, ReplicaNight
from ...evidence.run import Replica, Run
from .model import Case, Mark, Table, View, label


def add_replicas(view: View, result: Run | Night) -> None:
    if result.replicas_left_out:
        left_out = result.replicas_left_out
        view.caveat = f"Only some replicas were asked. Left out: {', '.join(left_out)}."
    if not result.replicas:
        return
    replicas: Sequence[Replica | ReplicaNight] = result.replicas
    passing = sum(replica.verdict == "pass" for replica in replicas)
    count = f"{passing} of {len(replicas)} replicas pass"
    view.headline = view.headline and f"{count}; {view.headline}"
    view.lead.insert(1, f"{count}.")
    view.tables.insert(0, _grid(replicas))
    for replica in replicas:
        for check, status in _labels(replica).items():
            detail = _detail(result, replica, check) if status != "pass" else ""
            view.cases.append(Case(check, status, detail, replica=replica.base_url))


def _labels(replica: Replica | ReplicaNight) -> dict[str, str]:
    waived = replica.waived
    return {name: label(status, name in waived) for name, status in replica.statuses.items()}


def _grid(replicas: Sequence[Replica | ReplicaNight]) -> Table:
    """Tabulate replicas by checks, with the worst first and the healthy ones in one row."""
    checks = list(dict.fromkeys(check for replica in replicas for check in replica.statuses))
    alike = defaultdict[tuple[str, ...], list[str]](list)
    rows = []
    for replica in sorted(
        replicas, key=lambda replica: (replica.verdict != "fail", replica.verdict == "pass")
    ):
        labels = _labels(replica)
        marks = [Mark(labels[name]) if name in labels else "" for name in checks]
        if replica.verdict == "pass":
            alike[tuple(marks)].append(replica.base_url)
        else:
            rows.append([replica.base_url, *marks])
    folded = []
    for same, urls in alike.items():
        rows.append([urls[0] if len(urls) == 1 else f"{len(urls)} healthy replicas", *same])
        folded += urls if len(urls) > 1 else []
    return Table("Replicas", ["replica", *checks], rows, folded=folded)


def _detail(result: Run | Night, replica: Replica | ReplicaNight, check: str) -> str:
    if isinstance(replica, Replica):
        found = [f for own in replica.results if own.name == check for f in own.findings]
    else:
        own = (cause for cause in result.causes if replica.base_url in cause.replicas)
        found = [cause.finding for cause in own if check in cause.checks]
    return "; ".join(f"{f.code}: {f.message} Fix: {f.fix}" for f in found if f.verdict != "pass")
