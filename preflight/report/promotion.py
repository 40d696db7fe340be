"""Verifications, ledgers and receipts on the terminal."""

from ..config.units import spoken_duration
from ..evidence.promotion import GpuAccount, Ledger, Receipt, Verification
from .terminal import Terminal

OUTCOMES = {
    "unfinished": "It did not finish.",
    "promoted": "The new config is live.",
    "dry-run": "This was a dry run: the live config is as it was.",
    "refused": "Refused: the live config is as it was.",
    "rolled-back": "Rolled back: the old config is live again.",
    "rollback-failed": "THE ROLLBACK FAILED, and the router may be down. See the first fix.",
}


def show_verification(terminal: Terminal, result: Verification) -> None:
    terminal.findings(result.findings)
    if result.passed and result.evidence_finished_at:
        age = spoken_duration((result.started_at - result.evidence_finished_at).total_seconds())
        terminal.line(f"{result.tier}: {result.evidence} passed {age} ago, on this same serve.")


def show_ledger(terminal: Terminal, ledger: Ledger) -> None:
    terminal.findings(ledger.findings)
    if not ledger.gpus:
        terminal.line("No GPU is declared under [gpus], so there is nothing to account for.")
    for account in ledger.gpus:
        _show_account(terminal, account)


def _show_account(terminal: Terminal, account: GpuAccount) -> None:
    used, source = account.used_mib, account.used_source
    terminal.line((account.name, "bold"), " (MiB)")
    terminal.table(
        [
            ["capacity", f"{account.capacity_mib:>7,}", ""],
            ["reserve", f"{account.reserve_mib:>7,}", ""],
            ["committed", f"{account.committed_mib:>7,}", "by the tiers that are up"],
            ["ledger free", f"{account.ledger_free_mib:>7,}", ""],
            [
                "used",
                "unknown" if used is None else f"{used:>7,}",
                f"{source}; " * bool(source) + f"{account.allowed_mib:,} allowed",
            ],
            ["device free", "unknown" if used is None else f"{account.device_free_mib:>7,}", ""],
        ]
    )
    for each in account.tiers:
        fits = "would fit" if each.vram_mib <= account.ledger_free_mib else "would not fit"
        state = "up" if each.up else f"down, and {fits}"
        fraction = each.note or f"engine fraction {each.fraction:.4f}"
        terminal.line(f"{each.tier}: {each.vram_mib:,}, {state}; {fraction}", indent=2)
    terminal.line()


def show_diff(terminal: Terminal, diff: str) -> None:
    for line in diff.split("\n") if diff else ["The two configs are the same."]:
        terminal.line((line.expandtabs(), {"+": "green", "-": "red"}.get(line[:1], "")), wrap=False)


def show_receipt(terminal: Terminal, receipt: Receipt) -> None:
    terminal.line()
    if receipt.outcome == "dry-run":
        show_diff(terminal, receipt.diff)
        terminal.line()
    curls = {observation.id: observation.curl for observation in receipt.observations}
    for finding in receipt.findings:
        terminal.finding(finding, curls=curls)
        terminal.line()
    terminal.line((OUTCOMES[receipt.outcome], "bold"))
