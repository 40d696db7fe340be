"""What promote and rollback share: the lock, the receipt, and restoring the old config."""

import contextlib
import getpass
import logging
import os
import shlex
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import anyio

from ..config.file import Config
from ..config.secrets import Redactor, secrets_in
from ..config.tier import Tier
from ..errors import UsageError, innermost
from ..evidence.codes import finding
from ..evidence.document import Finding, Verdict, now, over, verdict_of
from ..evidence.files import keeps_owner
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import Observer
from ..evidence.promotion import Receipt, Step
from ..evidence.run import Status
from ..evidence.store import Store
from ..gate.recorder import Recorder
from ..wire.commands import CommandError
from ..wire.reply import Reply
from ..wire.unreachable import out_of_time
from .diff import masking_for
from .includes import unrestored
from .journal import Journal, JournalEntry, LockedError
from .router import RouteApi, RouterControl, route_apis_of
from .version import Version

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Invocation:
    """The arguments that promote and rollback have in common."""

    config: Config
    tier: Tier
    store: Store
    observer: Observer
    dry_run: bool
    yes: bool


class StepFailedError(Exception):
    """The step's findings are in the receipt."""


class RouterChange(ABC):
    """`receipt` is finished after `run()`, however that ended."""

    def __init__(self, asked: Invocation, kind: type[Receipt]) -> None:
        config, tier = asked.config, asked.tier
        router = config.sections.router
        if router is None or router.config is None or router.reload is None:
            raise UsageError(
                f"{config.path}: this needs a [router] with base_url, config and reload"
            )
        if not router.config.is_file():
            raise UsageError(f"{config.path}: router.config: there is no file {router.config}")
        if not os.access(router.config.resolve().parent, os.W_OK) or not keeps_owner(router.config):
            raise UsageError(f"can't replace {router.config} and keep its owner; run as its owner")
        router.api_key()
        self.receipt = kind(tier=tier.name, who=_who(), config=str(router.config))
        self._config, self._tier, self._store = config, tier, asked.store
        self._observer, self._dry_run, self._yes = asked.observer, asked.dry_run, asked.yes
        self._old = Version(router.config, b"")  # It is read under the lock.
        self._journal = Journal(router.config)
        self._router = RouterControl(config, router, tier.timeout)
        self._recorder = Recorder()
        self._mask = tier.redactor() | router.redactor() | _secrets_of_the_environment()
        self._route_apis = route_apis_of(config.tiers())

    async def run(self) -> None:
        receipt = self.receipt
        try:
            with lifecycle(receipt, None if self._dry_run else self._store, self._conclude):
                if not self._dry_run:
                    self._recorder.folder = self._store.folder(receipt)
                await self._work_under_lock()
        except OSError as error:
            # What has happened to the router matters more, and still has to be told.
            seen = f"{self._store.path(receipt)} could not be written: {error.strerror}"
            receipt.findings.append(finding("receipt-unwritten", seen))
            receipt.finish(verdict_of(receipt.findings))
        if receipt.outcome == "dry-run":
            self._observer.proposed(receipt.diff)

    async def _work_under_lock(self) -> None:
        receipt = self.receipt
        try:
            with anyio.move_on_after(self._tier.deadline) as scope, self._journal.locked():
                self._read_live()
                self._note("lock")
                await self._work()
            if scope.cancelled_caught:
                receipt.findings.append(finding(*out_of_time(self._tier.deadline)))
        except LockedError:
            self._note("lock", [finding("promotion-locked", f"{self._journal.live} is locked")])
        except anyio.get_cancelled_exc_class():
            receipt.findings.append(finding("interrupted", "it was interrupted"))
            raise
        except Exception as error:
            if not isinstance(cause := innermost(error), StepFailedError):
                receipt.findings.append(finding("promotion-error", self._mask(str(cause))))
                # A refusal leaves no receipt, so it must not follow a change to the router.
                has_acted = any(step.name in ("install", "restore") for step in receipt.steps)
                if not isinstance(cause, (OSError, UsageError) if has_acted else OSError):
                    raise

    @abstractmethod
    async def _work(self) -> None: ...

    def _note(
        self, name: str, findings: Iterable[Finding] = (), detail: str = "", skipped: bool = False
    ) -> bool:
        findings = list(findings)
        for found in findings:
            found.message = self._mask(found.message)
        self.receipt.findings += findings
        status: Status = "skipped" if skipped else verdict_of(findings)
        codes = "" if skipped else ", ".join(dict.fromkeys(found.code for found in findings))
        detail = codes or self._mask(detail)
        step = Step(name=name, status=status, detail=detail, at=now())
        self.receipt.steps.append(step)
        _log.debug("%s: step %s: %s %s", self._tier.name, name, status, detail)
        # Neither a full disk nor a closed pipe may stop a rollback halfway.
        with contextlib.suppress(OSError):
            if not self._dry_run:
                self._store.save(self.receipt)
        with contextlib.suppress(OSError):
            self._observer.step_ended(step)
        return status == "pass"

    def _step(self, name: str, findings: Iterable[Finding] = (), detail: str = "") -> None:
        if not self._note(name, findings, detail):
            raise StepFailedError

    def _refuse(self, name: str, *findings: Finding) -> NoReturn:
        """End the change at a step, with findings that stand in its way."""
        self._note(name, findings)
        raise StepFailedError

    def _read(self, path: Path, kept: Mapping[Path, bytes] = {}) -> Version:
        """Read a version of the config, and mask its secrets in all messages from now on."""
        version = Version.read(path, self._journal.live, kept)
        self._mask |= masking_for(self._journal.live, version).redactor()
        return version

    def _read_live(self) -> None:
        self._old = self._read(self._journal.live)
        self.receipt.old_digest = self._old.digest

    def _live_digest(self) -> str:
        return Version.read(self._journal.live, self._journal.live).digest

    async def _confirm(self, question: str, diff: str | None) -> None:
        if diff is not None:
            self._observer.proposed(diff)
        answer = self._yes or await self._observer.confirm(question)
        if answer is None:
            seen = "there is no terminal to ask at"
            self._refuse("confirm", finding("confirmation-needed", seen))
        if not answer:
            self._refuse("confirm", finding("confirmation-refused", "the answer was not yes"))
        if self._live_digest() != self.receipt.old_digest:
            self._refuse("confirm", self._edited_meanwhile())
        self._step("confirm")

    def _edited_meanwhile(self) -> Finding:
        seen = f"someone else has changed {self._journal.live}, or a file that it includes"
        return finding("config-edited", seen)

    async def _reload(self) -> list[Finding]:
        try:
            await self._router.reload()
        except CommandError as error:
            return [finding("reload-failed", error.describe(self._mask))]
        if not await self._router.comes_up():
            seen = f"it was not healthy within {self._router.settings.wait:g} s"
            return [finding("router-down", seen)]
        return []

    async def _restore(self, change: JournalEntry, survey: dict[RouteApi, Reply]) -> bool:
        """Go back to `change.old`, and see that what worked still does. No signal stops it."""
        _log.debug("%s: putting the old config back", self._tier.name)
        with anyio.CancelScope(shield=True):
            try:
                self._journal.install(change.old)
                trouble = [found.message for found in await self._reload()]
                broken = {} if trouble else await self._router.broken_since(survey)
                trouble += [
                    f"the route {pair.route!r}{over(pair.api)} is broken: {why}"
                    for pair, why in broken.items()
                ]
                if not trouble:
                    self._journal.settle()
            except OSError as error:
                trouble = [f"the old config could not be put back: {error}"]
        self.receipt.outcome = "rollback-failed" if trouble else "rolled-back"
        findings = self._unrestored(change)
        if trouble:
            seen = "; ".join(trouble)
            findings.insert(0, finding("rollback-failed", seen, fix=self._by_hand(change)))
        is_same = change.old == change.new
        detail = "the config is as it was" if is_same else "the old config is live again"
        return self._note("restore", findings, detail)

    def _unrestored(self, change: JournalEntry) -> list[Finding]:
        return list(unrestored(self._journal, change, self._route_of(change)))

    def _route_of(self, change: JournalEntry) -> str | None:
        tiers = [self._tier, *self._config.tiers()]
        return next((tier.route for tier in tiers if tier.name == change.tier), None)

    def _by_hand(self, change: JournalEntry) -> str:
        copy = shlex.join(["cp", str(self._journal.kept(change.old)), str(self._journal.live)])
        reload = self._mask(shlex.join(self._router.settings.reload or ()))
        return (
            f"THE ROUTER MAY BE DOWN. By hand: `{copy}`, then `{reload}`, and read its log. "
            f"Then run `preflight rollback --tier {change.tier}` to check it."
        )

    def _conclude(self) -> Verdict:
        receipt = self.receipt
        verdict = verdict_of(receipt.findings)
        if receipt.outcome == "unfinished":
            receipt.outcome = "dry-run" if self._dry_run and verdict == "pass" else "refused"
        with contextlib.suppress(OSError):
            receipt.final_digest = self._live_digest()
        receipt.findings.sort(key=lambda found: found.code != "rollback-failed")
        if not self._dry_run:
            cited = {request for found in receipt.findings for request in found.requests}
            receipt.observations = self._recorder.observations(cited)
        _log.debug("%s: %s: %s", self._tier.name, receipt.kind, receipt.outcome)
        return verdict


def _secrets_of_the_environment() -> Redactor:
    """Mask the secrets that the reload command inherits and may print. Paths are not secrets."""
    return Redactor(
        value for value in secrets_in(dict(os.environ)) if len(value) > 5 and value[0] != "/"
    )


def _who() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
