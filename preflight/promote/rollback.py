"""Return to the config before the last promotion, or finish undoing an interrupted one."""

from ..config.file import Config
from ..config.tier import Tier
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.promotion import RollbackReceipt
from ..evidence.store import Store
from .change import Operator, RouterChange
from .diff import masked_diff
from .journal import Change


class Rollback(RouterChange):
    def __init__(
        self,
        config: Config,
        tier: Tier,
        store: Store,
        operator: Operator,
        *,
        dry_run: bool,
        force: bool,
    ) -> None:
        super().__init__(config, tier, store, operator, RollbackReceipt, dry_run=dry_run)
        self._force = force

    async def _work(self) -> None:
        journal, state = self._journal, self._journal.state
        change = state.pending or next(reversed(state.promotions), None)
        if change is None:
            self._step("journal", [finding("nothing-to-roll-back", "no promotion is on record")])
            return
        self._step("journal", self._objections(change), f"undoing the promotion of {change.tier}")

        live, old = journal.live.read_bytes(), journal.kept(change.old).read_bytes()
        self._learn_secrets(old)
        self.receipt.new_digest = change.old
        texts = live.decode(errors="replace"), old.decode(errors="replace")
        self.receipt.diff = masked_diff(journal.live, texts[0], journal.kept(change.old), texts[1])
        if self._dry_run:
            return
        await self._confirm(
            f"Put the config from before {change.tier}'s promotion back?", self.receipt.diff
        )

        # The promoted route may rightly go with the promotion; the others must stay.
        own = {each.route for each in self._config.tiers() if each.name == change.tier}
        working = await self._router.working([route for route in self._routes if route not in own])
        journal.keep(live)
        if state.pending is None:
            journal.begin_undoing()
        if await self._restore(change, working):
            for route in filter(None, own):
                if (reply := await self._router.greet(route)).failure:
                    seen = f"with the old config, {route!r} gives {reply}"
                    self._note("route", [finding("route-broken", seen, effect="warns")])

    def _objections(self, change: Change) -> list[Finding]:
        findings = []
        if self._journal.state.pending:
            findings.append(finding("promotion-interrupted", f"{change.tier}'s did not finish"))
        elif change.tier != self._tier.name:
            findings.append(finding("later-promotion", f"the last promotion was of {change.tier}"))
        if self.receipt.old_digest not in (change.old, change.new) and not self._force:
            findings.append(self._edited_meanwhile())
        return findings
