"""Return to the config before the last promotion, or finish undoing an interrupted one."""

from pathlib import Path

from ..config.file import Config
from ..config.tier import Tier
from ..evidence.codes import finding
from ..evidence.document import Finding, over
from ..evidence.promotion import RollbackReceipt
from ..evidence.store import Store
from .change import Operator, RouterChange
from .diff import masked_diff
from .journal import Change, digest


class Rollback(RouterChange):
    def __init__(
        self,
        config: Config,
        tier: Tier,
        store: Store,
        operator: Operator,
        *,
        dry_run: bool,
        yes: bool,
        force: bool,
    ) -> None:
        super().__init__(config, tier, store, operator, RollbackReceipt, dry_run=dry_run, yes=yes)
        self._force = force

    async def _work(self) -> None:
        journal, state = self._journal, self._journal.state
        change = state.pending or journal.last_change()
        if change is None:
            seen = "no promotion that changed the config is on record"
            self._step("journal", [finding("nothing-to-roll-back", seen)])
            return
        self._step("journal", self._objections(change), f"undoing the promotion of {change.tier}")

        earlier = self._read(journal.kept(change.old))
        self.receipt.new_digest = earlier.digest
        self.receipt.diff = masked_diff(journal.live, self._old, earlier, self._old.included)
        self._require_includes(change)
        if self._dry_run:
            self.receipt.findings += self._unrestored(change)
            return
        await self._confirm(
            f"Put the config from before {change.tier}'s promotion back?", self.receipt.diff
        )

        # The promoted route may rightly go with the promotion; the others must stay.
        own = {each.route for each in self._config.tiers() if each.name == change.tier}
        survey = await self._router.survey([way for way in self._ways if way.route not in own])
        journal.keep(self._old.data)
        if state.pending is None:
            journal.begin_undoing()
        if await self._restore(change, survey):
            for way in (way for way in self._ways if way.route in own):
                if (reply := await self._router.probe(way)).failure:
                    seen = f"with the old config, {way.route!r} gives {reply}{over(way.api)}"
                    self._note("route", [finding("route-broken", seen, effect="warns")])

    def _require_includes(self, change: Change) -> None:
        """One that is gone would keep the router from starting at all."""
        if not self._force and not all(Path(name).is_file() for name in change.old_included):
            error = {"severity": "error"}
            self._step(
                "includes", [each.model_copy(update=error) for each in self._unrestored(change)]
            )

    def _objections(self, change: Change) -> list[Finding]:
        findings = []
        if self._journal.state.pending:
            findings.append(finding("promotion-interrupted", f"{change.tier}'s did not finish"))
        elif change.tier != self._tier.name:
            findings.append(finding("later-promotion", f"the last promotion was of {change.tier}"))
        if digest(self._old.data) not in (change.old, change.new) and not self._force:
            findings.append(self._edited_meanwhile())
        return findings
