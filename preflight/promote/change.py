"""What promote and rollback share: the lock, the receipt, and the way back."""

import contextlib
import getpass
import logging
import os
import shlex
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Protocol

import anyio

from ..config.file import Config
from ..config.secrets import Redactor, secrets_in
from ..config.tier import Tier
from ..errors import UsageError, innermost
from ..evidence.codes import finding
from ..evidence.document import Finding, Verdict, now, over, verdict_of
from ..evidence.files import keeps_owner
from ..evidence.lifecycle import lifecycle
from ..evidence.promotion import Outcome, Receipt, Step
from ..evidence.run import Run, Status
from ..evidence.store import Store
from ..gate.recorder import Recorder
from ..wire.commands import CommandError
from ..wire.reply import Reply
from ..wire.unreachable import out_of_time
from .diff import masking_for
from .includes import unrestored
from .journal import Change, Journal, LockedError
from .router import RouterControl, Way, ways_of
from .version import Version

_log = logging.getLogger(__name__)


class Operator(Protocol):
    """Whoever follows the change. These are the methods of `preflight.Observer` that it calls."""

    def tell(self, message: str) -> None: ...

    def progress(
        self, describe: Callable[[], str]
    ) -> contextlib.AbstractContextManager[object]: ...

    def gate_ended(self, run: Run) -> None: ...

    def step_ended(self, step: Step) -> None: ...

    def proposed(self, diff: str) -> None: ...

    async def confirm(self, question: str) -> bool | None: ...


class StepFailedError(Exception):
    """The step's findings are in the receipt."""


class RouterChange(ABC):
    """`receipt` is finished after `run()`, however that ended."""

    def __init__(
        self,
        config: Config,
        tier: Tier,
        store: Store,
        operator: Operator,
        kind: type[Receipt],
        *,
        dry_run: bool,
        yes: bool,
    ) -> None:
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
        self._config, self._tier, self._store, self._operator = config, tier, store, operator
        self._dry_run, self._yes = dry_run, yes
        self._old = Version(router.config, b"")  # It is read under the lock.
        self._journal = Journal(router.config)
        self._router = RouterControl(config, router, tier.timeout)
        self._recorder = Recorder()
        self._mask = tier.redactor() | router.redactor() | _secrets_of_the_environment()
        self._ways = ways_of(config.tiers())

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
            self._operator.proposed(receipt.diff)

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
        self,
        name: str,
        findings: Iterable[Finding] = (),
        detail: str = "",
        *,
        skipped: bool = False,
    ) -> bool:
        findings = list(findings)
        for each in findings:
            each.message = self._mask(each.message)
        self.receipt.findings += findings
        status: Status = "skipped" if skipped else verdict_of(findings)
        codes = "" if skipped else ", ".join(dict.fromkeys(each.code for each in findings))
        detail = codes or self._mask(detail)
        self.receipt.steps.append(step := Step(name=name, status=status, detail=detail, at=now()))
        _log.debug("%s: step %s: %s %s", self._tier.name, name, status, detail)
        # Neither a full disk nor a closed pipe may stop a rollback halfway.
        with contextlib.suppress(OSError):
            if not self._dry_run:
                self._store.save(self.receipt)
        with contextlib.suppress(OSError):
            self._operator.step_ended(step)
        return status == "pass"

    def _step(self, name: str, findings: Iterable[Finding] = (), detail: str = "") -> None:
        if not self._note(name, findings, detail):
            raise StepFailedError

    def _read(self, path: Path, kept: Mapping[Path, bytes] = {}) -> Version:
        """From here on its secrets are masked, wherever they turn up."""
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
            self._operator.proposed(diff)
        answer = self._yes or await self._operator.confirm(question)
        if answer is None:
            self._step(
                "confirm", [finding("confirmation-needed", "there is no terminal to ask at")]
            )
        elif not answer:
            self._step("confirm", [finding("confirmation-refused", "the answer was not yes")])
        elif self._live_digest() != self.receipt.old_digest:
            self._step("confirm", [self._edited_meanwhile()])
        self._step("confirm")

    def _edited_meanwhile(self) -> Finding:
        return finding(
            "config-edited",
            f"someone else has changed {self._journal.live}, or a file that it includes",
        )

    async def _reload(self) -> list[Finding]:
        try:
            await self._router.reload()
        except CommandError as error:
            return [finding("reload-failed", error.describe(self._mask))]
        if not await self._router.comes_up():
            return [
                finding(
                    "router-down", f"it was not healthy within {self._router.settings.wait:g} s"
                )
            ]
        return []

    async def _restore(self, change: Change, survey: dict[Way, Reply]) -> bool:
        """Go back to `change.old`, and see that what worked still does. No signal stops it."""
        _log.debug("%s: putting the old config back", self._tier.name)
        with anyio.CancelScope(shield=True):
            try:
                self._journal.install(change.old)
                trouble = [each.message for each in await self._reload()]
                broken = {} if trouble else await self._router.broken_since(survey)
                trouble += [
                    f"the route {way.route!r}{over(way.api)} is broken: {why}"
                    for way, why in broken.items()
                ]
                if not trouble:
                    self._journal.settle()
            except OSError as error:
                trouble = [f"the old config could not be put back: {error}"]
        self.receipt.outcome = "rollback-failed" if trouble else "rolled-back"
        failed = [finding("rollback-failed", "; ".join(trouble), fix=self._by_hand(change))]
        detail = (
            "the old config is live again"
            if change.old != change.new
            else "the config is as it was"
        )
        return self._note(
            "restore", [*(failed if trouble else []), *self._unrestored(change)], detail
        )

    def _unrestored(self, change: Change) -> list[Finding]:
        return list(unrestored(self._journal, change, self._route_of(change)))

    def _route_of(self, change: Change) -> str | None:
        tiers = [self._tier, *self._config.tiers()]
        return next((tier.route for tier in tiers if tier.name == change.tier), None)

    def _by_hand(self, change: Change) -> str:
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
            outcome: Outcome = "dry-run" if self._dry_run and verdict == "pass" else "refused"
            receipt.outcome = outcome
        with contextlib.suppress(OSError):
            receipt.final_digest = self._live_digest()
        receipt.findings.sort(key=lambda each: each.code != "rollback-failed")
        if not self._dry_run:
            cited = {request for each in receipt.findings for request in each.requests}
            receipt.observations = self._recorder.observations(cited)
        _log.debug("%s: %s: %s", self._tier.name, receipt.kind, receipt.outcome)
        return verdict


def _secrets_of_the_environment() -> Redactor:
    """The reload command inherits them, and may print them. Paths, such as PWD, are none."""
    return Redactor(
        value for value in secrets_in(dict(os.environ)) if len(value) > 5 and value[0] != "/"
    )


def _who() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
