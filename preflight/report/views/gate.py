"""Views of a gate run and of the promote path."""

from collections.abc import Iterator

from ...config.units import spoken_duration
from ...evidence.document import Finding, verdict_of
from ...evidence.promotion import GpuAccount, Ledger, Receipt, Verification
from ...evidence.run import WAIVERS, Cause, Observation, Result, Run, Sample
from ...wire.untrusted import excerpt
from .model import Case, Mark, Note, Table, View, describe_serve, label

_BRIEF_DETAIL = 110
_OUTCOMES = {
    "unfinished": "It did not finish.",
    "promoted": "The new config is live.",
    "dry-run": "This was a dry run: the live config is as it was.",
    "refused": "Refused: the live config is as it was.",
    "rolled-back": "Rolled back: the old config is live again.",
    "rollback-failed": "THE ROLLBACK FAILED, and the router may be down. See the first fix.",
}


def run_view(run: Run) -> View:
    apis = str(run.tier_settings.get("api") or "").replace(",", ", ")
    serve = describe_serve(run.serves[0] if run.replicas_left_out else run)
    about = f"{serve}{apis and f', over {apis}'}, seed {run.seed}"
    view = View(f"{run.tier}: gate", [about], headline=about)
    view.notes = [Note.of(cause, _curl(cause.finding, run.observations)) for cause in run.causes]
    view.notes += map(Note.of, _side_notes(run))
    view.lead += filter(None, [not_checked(run)])
    rows = [[r.name, _mark(r), f"{r.seconds:.1f} s", r.detail] for r in run.results]
    if rows:
        brief = [_brief_row(result) for result in run.results]
        view.tables.append(Table("Checks", ["check", "status", "time", "detail"], rows, brief))
    for result in run.results:
        against = (found for found in result.findings if found.verdict != "pass")
        told = [f"{found.code}: {found.message} Fix: {found.fix}" for found in against]
        waived = [f"{f.code} is waived: {f.waived}" for f in result.findings if f.waived]
        detail = "; ".join(told or waived) or result.detail
        view.cases.append(Case(result.name, _mark(result), detail, result.seconds))
    view.cases += _own_cases(run)
    return view


def not_checked(run: Run) -> str:
    """Return the line that ends a pass: what it does not cover, and how to check that."""
    if not run.passed:
        return ""
    left_out = [omitted.describe(name) for name, omitted in run.left_out_parts.items()]
    skipped = [r.name for r in run.results if r.status == "skipped" and not r.left_out]
    groups = {
        "use --checks all": run.other_checks,
        "the serve has users; use --allow-busy": left_out,
        "each row says why": [name for name in skipped if name != WAIVERS],
        "leave out --replica": run.replicas_left_out,
    }
    told = [f"{', '.join(names)} ({how})" for how, names in groups.items() if names]
    return f"Not checked: {'; '.join(told)}." if told else ""


def _mark(result: Result) -> Mark:
    return Mark(label(result.status, result.is_waived))


def _own_cases(run: Run) -> Iterator[Case]:
    """Yield a test case for each of the user's cases. Its pass rate decides, not each repeat."""
    repeats: dict[tuple[str, str], list[Sample]] = {}
    for sample in run.samples:
        if sample.case:
            repeats.setdefault((sample.check, sample.case), []).append(sample)
    citing: dict[int, list[Finding]] = {}
    for finding in (found for found in run.findings() if found.verdict != "pass"):
        for request in finding.requests:
            citing.setdefault(request, []).append(finding)
    for (check, name), samples in repeats.items():
        against = [finding for sample in samples for finding in citing.get(sample.request, ())]
        told = dict.fromkeys(f"{found.code}: {found.message}" for found in against)
        yield Case(f"{check}: {name}", verdict_of(against), "; ".join(told))


def _brief_row(result: Result) -> list[str]:
    detail = excerpt(result.detail, _BRIEF_DETAIL)
    if result.alone == "fail":
        detail += "; fails alone too"
    return [result.name, _mark(result), f"{result.seconds:5.1f} s", detail]


def _side_notes(run: Run) -> list[Cause]:
    """Return the warnings and waived findings, each code once, with the checks that saw it."""
    notes: dict[str, Cause] = {}
    for result in run.results:
        for finding in result.findings:
            # The view's caveat lists what was left out.
            if finding.verdict != "pass" or finding.code == "left-out":
                continue
            note = notes.setdefault(finding.code, Cause(finding=finding, checks=[]))
            note.add(result.name, finding)
    return list(notes.values())


def _curl(finding: Finding, observations: list[Observation]) -> str | None:
    curls = {observation.id: observation.curl for observation in observations}
    return next(filter(None, map(curls.get, finding.requests)), None)


def verification_view(result: Verification) -> View:
    lead = []
    if result.passed and result.evidence_finished_at:
        age = spoken_duration((result.started_at - result.evidence_finished_at).total_seconds())
        lead.append(f"{result.tier}: {result.evidence} passed {age} ago, on this same serve.")
    elif result.evidence:
        lead.append(f"Judged {result.evidence}")
    return View(f"{result.tier}: verify", lead, [*map(Note, result.findings)])


def receipt_view(receipt: Receipt) -> View:
    lead = [_OUTCOMES[receipt.outcome], f"By {receipt.who}, on {receipt.config}"]
    notes = [Note(found, curl=_curl(found, receipt.observations)) for found in receipt.findings]
    view = View(f"{receipt.tier}: {receipt.kind}", lead, notes)
    rows = [[step.name, Mark(step.status), step.detail] for step in receipt.steps]
    view.add_table("Steps", ["step", "status", "detail"], rows)
    for step in receipt.steps:
        own = (found for found in receipt.findings if found.code in step.detail.split(", "))
        detail = "; ".join(f"{found.code}: {found.message}" for found in own) or step.detail
        view.cases.append(Case(step.name, step.status, detail))
    return view


def ledger_view(ledger: Ledger) -> View:
    view = View("GPU ledger", notes=[*map(Note, ledger.findings)])
    if ledger.passed and not ledger.gpus:
        view.lead.append("No GPU is declared under [gpus], so there is nothing to account for.")
    for account in ledger.gpus:
        view.add_table(account.name, ["", "MiB", ""], _account_rows(account))
        rows = []
        for tier in account.tiers:
            fits = "would fit" if tier.vram_mib <= account.ledger_free_mib else "would not fit"
            state = "up" if tier.up else f"down, and {fits}"
            fraction = tier.note or f"engine fraction {tier.fraction:.4f}"
            rows.append([tier.tier, _mib(tier.vram_mib), f"{state}; {fraction}"])
        view.add_table(f"Tiers on {account.name}", ["tier", "MiB", "state"], rows)
    return view


def _account_rows(account: GpuAccount) -> list[list[str]]:
    allowed = f"{account.allowed_mib:,} allowed"
    return [
        ["capacity", _mib(account.capacity_mib), ""],
        ["reserve", _mib(account.reserve_mib), ""],
        ["committed", _mib(account.committed_mib), "by the tiers that are up"],
        ["ledger free", _mib(account.ledger_free_mib), ""],
        ["used", _mib(account.used_mib), "; ".join(filter(None, [account.used_source, allowed]))],
        ["device free", _mib(account.device_free_mib), ""],
    ]


def _mib(amount: int | None) -> str:
    return "unknown" if amount is None else f"{amount:>7,}"
