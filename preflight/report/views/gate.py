"""Views of a gate run and of the promote path."""

from ...evidence.promotion import Ledger, Receipt, Verification
from ...evidence.run import Run
from ..promotion import OUTCOMES
from ..run import describe_serve, side_notes
from .model import Case, Mark, Note, View, figure


def run_view(run: Run) -> View:
    view = View(f"{run.tier}: gate", [f"{describe_serve(run)}, seed {run.seed}"])
    view.notes = [*map(Note.of, [*run.causes, *side_notes(run)])]
    rows = [[r.name, Mark(r.status), f"{r.seconds:.1f} s", r.detail] for r in run.results]
    view.add_table("Checks", ["check", "status", "time", "detail"], rows)
    for result in run.results:
        against = (each for each in result.findings if each.verdict != "pass")
        told = [f"{each.code}: {each.message} Fix: {each.fix}" for each in against]
        detail = "; ".join(told) or result.detail
        view.cases.append(Case(result.name, result.status, detail, result.seconds))
    return view


def verification_view(result: Verification) -> View:
    lead = [f"Judged {result.evidence}"] if result.evidence else []
    return View(f"{result.tier}: verify", lead, [*map(Note, result.findings)])


def receipt_view(receipt: Receipt) -> View:
    lead = [OUTCOMES[receipt.outcome], f"By {receipt.who}, on {receipt.config}"]
    view = View(f"{receipt.tier}: {receipt.kind}", lead, [*map(Note, receipt.findings)])
    rows = [[step.name, Mark(step.status), step.detail] for step in receipt.steps]
    view.add_table("Steps", ["step", "status", "detail"], rows)
    for step in receipt.steps:
        found = (each for each in receipt.findings if each.code in step.detail.split(", "))
        detail = "; ".join(f"{each.code}: {each.message}" for each in found) or step.detail
        view.cases.append(Case(step.name, step.status, detail))
    return view


def ledger_view(ledger: Ledger) -> View:
    view = View("GPU ledger", notes=[*map(Note, ledger.findings)])
    columns = ["capacity", "reserve", "committed", "ledger_free", "used", "device_free"]
    rows = [[gpu.name, *(figure(getattr(gpu, f"{c}_mib")) for c in columns)] for gpu in ledger.gpus]
    view.add_table("MiB", ["GPU", *(column.replace("_", " ") for column in columns)], rows)
    return view
