"""Return to the config before the last promotion, or finish undoing an interrupted one."""

from contextlib import suppress
from pathlib import Path

import anyio

from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.document import Finding, over
from ..evidence.promotion import RollbackReceipt
from ..routers.base import Backend
from ..routers.proof import RouteProof
from ..routers.running import listed_routes
from ..send.apis import api_in_place_of_chat
from ..send.connect import connect, discover
from ..send.substitutes import fell_back
from ..wire.reply import Reply
from ..wire.unreachable import UnreachableError
from .added import AddedServes
from .change import Invocation, RouterChange
from .diff import masked_diff
from .edits import NO_ROUTES, Edits, describe, same_model
from .journal import JournalEntry, digest
from .router import RouteApi
from .trial import RowTester


class Rollback(RouterChange):
    def __init__(self, asked: Invocation, *, force: bool) -> None:
        super().__init__(asked, RollbackReceipt)
        self._force = force

    async def _work(self) -> None:
        journal, state = self._journal, self._journal.state
        change = state.pending or journal.last_change()
        if change is None:
            seen = "no promotion that changed the config is on record"
            self._refuse("journal", finding("nothing-to-roll-back", seen))
        self._step("journal", self._objections(change), f"undoing the promotion of {change.tier}")

        earlier = self._read(journal.kept(change.old))
        self.receipt.new_digest = earlier.digest
        self.receipt.diff = masked_diff(journal.live, self._old, earlier, self._old.included)
        # The router runs the included files as they were promoted, whatever they hold by now.
        loaded = self._read(journal.live, journal.included(self._old.included, change.new_included))
        edits = Edits(loaded.routes or NO_ROUTES, earlier.routes or NO_ROUTES)
        self._require_includes(change)
        await self._require_serves(edits)
        if self._dry_run:
            self.receipt.findings += self._unrestored(change)
            return
        await self._confirm(
            f"Put the config from before {change.tier}'s promotion back?", self.receipt.diff
        )

        # Routes that the promotion added rightly go with it. The others must stay.
        route, gone = self._route_of(change), edits.removed if earlier.routes else []
        staying = [pair for pair in self._route_apis if pair.route not in gone]
        survey = await self._router.survey(staying)
        own = {pair: reply for pair, reply in survey.items() if pair.route == route}
        journal.keep(self._old.data)
        was_finished = state.pending is None
        if was_finished:
            journal.begin_undoing()
        if not await self._restore(
            change, {pair: survey[pair] for pair in survey if pair not in own}
        ):
            return
        if not (broken := await self._broken(own, edits)):
            return
        # In a config that we can't read, only this shows that the promotion added the route.
        if not change.route_worked and not edits.new.of(route or ""):
            for found in (found for found in broken if found.code == "route-broken"):
                found.severity = "warning"
                found.message += "; it did not answer before the promotion either"
        passed = self._note("route", broken)
        if not passed and was_finished and not self._force and all(r.ok for r in own.values()):
            await self._take_back(change)

    def _require_includes(self, change: JournalEntry) -> None:
        """Refuse if an included file has changed harmfully. A missing one would stop the router."""
        findings = [] if self._force else self._unrestored(change)
        if not all(Path(name).is_file() for name in change.old_included):
            findings = [found.model_copy(update={"severity": "error"}) for found in findings]
        if any(found.verdict != "pass" for found in findings):
            self._step("includes", findings)

    async def _require_serves(self, edits: Edits) -> None:
        """Try each serve that would get traffic back, before anything changes."""
        if self._force or not edits.serves:
            return
        serves, findings, tried = AddedServes(self._config, self._tier, edits), [], []
        for row in edits.serves:
            try:
                if await self._answers(row, edits, serves):
                    tried.append(describe(row))
            except UnreachableError as error:
                findings.append(finding("old-serve-down", f"{describe(row)}: {error}"))
        if findings or tried:
            self._step("old serves", findings, ", ".join(tried))

    async def _answers(self, row: Backend, edits: Edits, serves: AddedServes) -> bool:
        """Return False if the serve can't be asked from here, and raise if it does not answer."""
        for name in edits.old.names:
            # A live route to the same model is the surest way: it has the router's key and network.
            if [same_model(row, live) for live in edits.old.of(name)] == [True]:
                reply = await self._router.probe(RouteApi(name, row.mode and row.api))
                backend = self._router.settings.backend_in(reply.headers)
                if reply.ok and not fell_back(reply) and (not backend or row.is_at(backend)):
                    return True
        tier = serves.reach(row)[0] if row.base_url else None
        if tier is None:
            return False
        try:
            if tier.api_is_a_guess and not row.mode:
                tier = tier.over(await api_in_place_of_chat(await discover(tier)) or "chat")
            await connect(tier)
        except UsageError:
            return False
        except UnreachableError as error:
            # It may be only busy, or have a key or a certificate that only the router knows.
            if error.problem.code in ("rate-limited", "auth-rejected", "tls-failed"):
                return False
            if not row.speaks_openai and error.problem.code != "unreachable":
                return False
            raise
        return True

    async def _broken(self, own: dict[RouteApi, Reply], edits: Edits) -> list[Finding]:
        """Report what is wrong with the promoted route, now that the old config is live."""
        await self._router.settle()
        findings = []
        for pair, before in own.items():
            reply = await self._router.probe(pair)
            if reply.failure or (fell_back(reply) and not fell_back(before)):
                why = f"gives {reply}" if reply.failure else "is answered by a fallback"
                seen = f"with the old config, {pair.route!r} {why}{over(pair.api)}"
                findings.append(finding("route-broken", seen))
        route = next((pair.route for pair in own), "")
        running = await listed_routes(self._router.client, route)
        trial = RowTester(self._router, edits.new, running, list(own))
        if not findings and len(edits.new.of(route)) > 1:
            for row in edits.serves_of(route):
                findings += [found for found in await trial.of_row(row) if found.verdict == "fail"]
        return findings + (await trial.of_retired(edits) or await self._counted_here(route, edits))

    async def _counted_here(self, route: str, edits: Edits) -> list[Finding]:
        """Detect traffic to the promoted serve by its counters, if the router names no backend."""
        own = self._tier.addresses[0]
        is_retired = any(row.route == route and row.is_at(own) for row in edits.retired)
        if is_retired and not any(row.is_at(own) for row in edits.new.of(route)):
            with suppress(UnreachableError, UsageError):
                proof = RouteProof(target := await discover(self._tier), self._router.settings)
                await proof.get_ready()
                reply = await self._router.probe(RouteApi(route, target.api))
                if reply.ok and (found := await proof.attribute(reply)).to == "this serve":
                    seen = f"the promoted serve still answers {route!r}: {found.how}"
                    return [finding("config-not-loaded", seen)]
        return []

    async def _take_back(self, change: JournalEntry) -> None:
        """Return to the promoted config, under which the route worked. No signal stops it."""
        with anyio.CancelScope(shield=True):
            self._journal.begin(change)
            self._journal.install(digest(self._old.data))
            trouble = await self._reload()
            if not trouble:
                self._journal.commit()
        self.receipt.outcome = "rollback-failed" if trouble else "refused"
        self._note("reinstall", trouble, "the promoted config is live again; --force overrides")

    def _objections(self, change: JournalEntry) -> list[Finding]:
        findings = []
        if self._journal.state.pending:
            findings.append(finding("promotion-interrupted", f"{change.tier}'s did not finish"))
        elif change.tier != self._tier.name:
            findings.append(finding("later-promotion", f"the last promotion was of {change.tier}"))
        if digest(self._old.data) not in (change.old, change.new) and not self._force:
            findings.append(self._edited_meanwhile())
        return findings
