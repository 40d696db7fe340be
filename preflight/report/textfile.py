"""Prometheus text, for node_exporter's textfile collector."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from ..evidence.document import EXIT_CODES
from ..evidence.latency import Bench, Canary
from ..evidence.nightly import Night
from ..evidence.run import Run
from .formats import Report
from .text import printable
from .views import view_of


def render(report: Report) -> str:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"preflight_{name}", meaning, ["tier", "kind", *labels], registry=registry)

    if len(tiers := sorted({printable(part.tier) for part in report.parts})) > 1:
        whole = Gauge(
            "preflight_all_passed", "1 if every tier here passed.", ["tiers"], registry=registry
        )
        whole.labels(",".join(tiers)).set(report.verdict == "pass")
    ended = gauge("last_run_timestamp_seconds", "When the newest run ended.")
    passed = gauge("passed", "1 if the newest run passed.")
    exit_code = gauge("exit_code", "0 pass, 1 fail, 3 inconclusive.")
    checks = gauge("check_passed", "1 if the check passed.", "check")
    waived = gauge("check_waived", "1 if the check passed only because of a waiver.", "check")
    left_out = gauge(
        "left_out_since_timestamp_seconds", "Since when users have kept a check out.", "check"
    )
    findings = gauge("finding", "1 for each code found.", "code", "severity")
    latency = gauge("latency_seconds", "A measured percentile.", "metric")
    ratios = gauge("latency_ratio", "Over the baseline or the control.", "metric")
    replicas = gauge("replica_passed", "1 if the replica passed.", "replica")
    replica_checks = gauge("replica_check_passed", "1 if it passed the check.", "replica", "check")
    if not any(isinstance(part, Run | Night) and part.replicas for part in report.parts):
        registry.unregister(replicas)
        registry.unregister(replica_checks)

    for document in report.parts:
        view, of = view_of(document), (printable(document.tier), document.kind)
        ended.labels(*of).set((document.finished_at or document.started_at).timestamp())
        passed.labels(*of).set(document.passed)
        exit_code.labels(*of).set(EXIT_CODES[document.verdict])
        for case in (case for case in view.cases if case.status != "skipped"):
            has_passed = case.status in ("pass", "waived")
            if case.replica is None:
                checks.labels(*of, printable(case.name)).set(has_passed)
                if case.status == "waived":
                    waived.labels(*of, printable(case.name)).set(1)
            else:
                labels = printable(case.replica), printable(case.name)
                replica_checks.labels(*of, *labels).set(has_passed)
        if isinstance(document, Run | Night):
            for replica in document.replicas:
                replicas.labels(*of, printable(replica.base_url)).set(replica.verdict == "pass")
            for check, omitted in document.left_out_parts.items():
                left_out.labels(*of, printable(check)).set(omitted.since.timestamp())
        for note in view.notes:
            findings.labels(*of, printable(note.finding.code), note.finding.severity).set(1)
        match document:
            case Night(latency=estimates, latency_ratios=compared):
                pass
            case Bench(metrics=estimates):
                compared = []
            case Canary(metrics=compared):
                estimates = []
            case _:
                continue
        for estimate in estimates:
            if estimate.value is not None and estimate.name.startswith(("ttft", "itl", "stall")):
                latency.labels(*of, estimate.name).set(estimate.value / 1000)
        for metric in compared:
            if metric.ratio is not None:
                ratios.labels(*of, metric.name).set(metric.ratio)
    return generate_latest(registry).decode()
