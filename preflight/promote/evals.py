"""Whether a tier's answers may go live: its stored comparison, and its standing reference."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..config.secrets import without_secrets
from ..config.tier import Tier
from ..config.units import spoken_duration
from ..config.urls import same_serve
from ..errors import UsageError
from ..evals.declared import DriftJudge
from ..evals.drift import is_hardware_drift
from ..evals.drift_prompts import DRIFT
from ..evals.expiry import expire_prompts
from ..evals.recording import manner_of
from ..evals.reference import FILE_NAME as REFERENCE
from ..evals.reference import (
    NewReference,
    chosen_reference,
    first_reference,
    graded_suites,
    ungraded,
)
from ..evals.regrading import Regrading, answers_file, on_replica
from ..evals.stored import StoredEval, open_eval
from ..evidence.codes import finding
from ..evidence.document import Finding, now, verdict_of
from ..evidence.evals import Comparison, Eval
from ..evidence.history import read_history
from ..evidence.promotion import Receipt
from ..evidence.store import Store, UnreadableError, read, write
from ..routers.proof import through_router
from ..send.connect import connect
from ..send.pacing import GENTLE, Pacer
from ..send.sender import Sender
from ..send.target import Target
from ..wire.unreachable import UnreachableError
from .change import Invocation
from .verify import identity_changes

_UNSETTLED = ("suite-unsettled", "suite-too-hard")
_ABOUT_DRIFT = ("model-changed", "drift-unknown", "vectors-moved")
_SETTLE_IT = (
    "Judge the serve with `preflight compare` against the one that has the route, on more samples. "
    "To accept its answers, run `preflight baseline`."
)


class AnswerSteps:
    """The steps of a promotion that ask the tier's suites of its replicas.

    Suite files are read when it is made, so a bad one is refused before anything is sent.
    """

    def __init__(self, asked: Invocation, step: Callable[[str, list[Finding], str], None]) -> None:
        tier = asked.tier
        self._config, self._tier, self._store = asked.config, tier, asked.store
        self._observer, self._step = asked.observer, step
        self._new = NewReference(tier) if tier.keeps_reference else None
        self._has_vectors = tier.api[0] == "embeddings"
        # What the first replica answered to the standing reference's samples.
        self._known: Eval | None = None

    async def run(self, target: Target, replicas: list[Tier], receipt: Receipt) -> None:
        """Run the steps. A dry run's receipt has no id, and nothing is recorded for it."""
        folder = self._store.folder(receipt) if receipt.run_id else None
        others = [r for r in replicas if not same_serve(r.base_url, self._tier.base_url)]
        if receipt.compare_run_id and others:
            path = self._store.root / receipt.tier / receipt.compare_run_id / Comparison.FILE_NAME
            findings = await self._hold_to_control(path, others, folder)
            self._step("eval replicas", findings, f"{len(others)} more held to the same control")
        if self._new:
            await self._reference_step(self._new, target, replicas, folder)

    async def _hold_to_control(
        self, path: Path, replicas: list[Tier], folder: Path | None
    ) -> list[Finding]:
        """Ask the replicas that the comparison did not ask, and judge them by its control."""
        comparison = read(Comparison, path)
        for replica in replicas:
            if same_serve(replica.base_url, comparison.control.base_url or ""):
                with suppress(UnreachableError):
                    if _is_control(await connect(replica), comparison, self._store):
                        seen = f"its control was {replica.base_url}, which is a replica of the tier"
                        return [finding("eval-against-itself", seen)]
        if (control := _control_of(comparison, path)) is None:
            seen = (
                f"{path}: its control's answers are gone, and other replicas must be held to them"
            )
            return [finding("eval-outdated", seen)]
        names = [suite.name for suite in comparison.suites]
        names += (suite.name for suite in control.result.suites if suite.kind == "drift")
        regrading = Regrading(control, names, replicas)
        if folder:
            (folder := folder / "eval").mkdir()
        await regrading.run(folder, self._observer.tell)
        findings = []
        for replica, result, found in _judged(regrading, folder):
            if not result.suites and not _is_unchanged(replica, result):
                seen = "its model differs, and no graded suite says that it is not worse"
                found.append(finding("eval-outdated", seen))
            findings += on_replica(replica, found)
        return findings

    async def _reference_step(
        self, new: NewReference, target: Target, replicas: list[Tier], folder: Path | None
    ) -> None:
        """Hold the replicas to the standing reference, and keep the one that follows it."""
        chosen = self._chosen_reference()
        try:
            path = chosen or first_reference(self._store, self._tier.name)
            standing = open_eval(path) if path else None
            findings = await self._hold(standing, replicas, folder) if standing else []
        except UsageError as error:
            standing, findings = None, [finding("reference-missing", str(error))]
        detail = f"held to {path}" if path else "there was none to hold the tier to"
        if self._has_vectors and not chosen and verdict_of(findings) == "pass":
            # Nobody has said which vectors built the index, so they are those of the route.
            with TemporaryDirectory() as scratch:
                if routed := await self._vectors_of_route(target, Path(scratch)):
                    findings += await self._hold(routed, replicas, None)
                    detail = f"its vectors are those that {self._tier.route!r} gives now"
        if folder and verdict_of(findings) == "pass":
            if self._has_vectors and standing:
                # Only `baseline` replaces vectors, or many small moves would add up unseen.
                if standing.path != chosen_reference(self._store, self._tier.name):
                    write(folder / REFERENCE, standing.whole())
            else:
                findings += await self._record(new, replicas[0], folder)
                detail += f"; {len(new.result.samples):,} samples are kept"
            expire_prompts(self._config)
        self._step("reference", findings, detail)

    def _chosen_reference(self) -> Path | None:
        """Return the tier's own, or that of another tier which was promoted to the same route."""
        store, tier = self._store, self._tier
        own = chosen_reference(store, tier.name)
        if own and not self._has_vectors:
            return own
        paths = [own]
        for other in self._config.tiers():
            if other.name != tier.name and (other.route, other.api[0]) == (tier.route, tier.api[0]):
                decisions = read_history(store, other.name).standing_decisions()
                if any(isinstance(decision, Receipt) for decision in decisions):
                    paths.append(chosen_reference(store, other.name))
        return max(filter(None, paths), key=lambda path: path.parent.name, default=None)

    async def _hold(
        self, reference: StoredEval, replicas: list[Tier], folder: Path | None
    ) -> list[Finding]:
        graded, judge = graded_suites(reference.result, self._tier), DriftJudge(reference)
        drifts: dict[str, list[Finding]] = {}

        def answered(replica: Tier, answers: Eval) -> None:
            if replica is replicas[0]:
                self._known = answers
            # Graded suites can accept any change. With none, drift is judged as at night.
            if not graded:
                drifts[replica.base_url] = [
                    finding(code, seen, engine=answers.serve.engine, effect=effect)
                    for code, seen, effect in judge.judge(replica, answers)[1]
                ]

        regrading = Regrading(reference, [DRIFT, *graded], replicas, answered)
        await regrading.run(folder, self._observer.tell)
        findings, has_changed = [], False
        for replica, result, found in _judged(regrading, folder):
            if not graded:
                found = [f for f in found if f.code not in _ABOUT_DRIFT]
            findings += on_replica(replica, [*found, *drifts.get(replica.base_url, ())])
            has_changed |= not _is_unchanged(replica, result)
        return findings + (ungraded(reference.result, self._tier) if has_changed else [])

    async def _vectors_of_route(self, target: Target, folder: Path) -> StoredEval | None:
        """Record the vectors that clients get now. A route that is new or broken has none."""
        router = self._config.sections.router
        assert router
        routed = through_router(target, router, self._tier.route or "")
        # The serves behind a live route have users, though the router does not report them.
        routed.pacer = Pacer(self._tier.max_concurrency if self._tier.allow_busy else GENTLE)
        if (await Sender(routed).probe()).failure:
            return None
        vectors = NewReference(routed.tier)
        with self._observer.progress(vectors.describe):
            await vectors.record(self._observer.tell, routed)
        vectors.keep(folder)
        return open_eval(folder / REFERENCE)

    async def _record(self, new: NewReference, replica: Tier, folder: Path) -> list[Finding]:
        """Record the new reference, which counts only if this promotion succeeds."""
        with self._observer.progress(new.describe):
            why = await new.record(self._observer.tell, replica, self._known)
        if why:
            return [finding("reference-missing", why)]
        new.keep(folder)
        return []


def _judged(
    regrading: Regrading, folder: Path | None
) -> Iterator[tuple[Tier, Comparison, list[Finding]]]:
    """Yield each replica with its comparison, and with the findings that bear on a promotion."""
    for number, replica in enumerate(regrading.replicas, 1):
        result = regrading.comparisons[replica.base_url]
        found = [f for f in result.findings if f.code not in ("sides-alike", "asked-differently")]
        is_no_lower = all(suite.drop <= result.max_drop for suite in result.suites)
        if is_no_lower and _is_unchanged(replica, result):
            # The same model with the same score needs no more samples to prove it.
            found = [f for f in found if f.code not in _UNSETTLED]
        for problem in found:
            if problem.code == "suite-unsettled":
                problem.fix = _SETTLE_IT
            elif problem.code == "suite-worse" and folder:
                files = [regrading.stored.path, folder / answers_file(number)]
                problem.fix += f" To list them: preflight compare {shlex.join(map(str, files))}"
        yield replica, result, found


def _is_unchanged(replica: Tier, result: Comparison) -> bool:
    if result.drift is None:
        return False
    recorded_at = result.control.base_url or ""
    return result.changed is False or is_hardware_drift(result.drift, replica, recorded_at)


def _control_of(comparison: Comparison, path: Path) -> StoredEval | None:
    """Return the answers of the comparison's control, if they are still where they were."""
    for place in (path.with_name("control.json"), Path(comparison.control.source)):
        with suppress(UnreadableError):
            stored = open_eval(place)
            began = stored.result.began_at or stored.result.started_at
            if began == comparison.control.measured_at:
                return stored
    return None


def _is_control(target: Target, result: Comparison, store: Store) -> bool:
    """Return whether the comparison's control was this same running serve."""
    control, tier = result.control, target.tier
    if control.serve is None or not same_serve(control.base_url or "", tier.base_url):
        return False
    if control.model not in (target.model, *target.names_of_model):
        return False
    if any(identity_changes(control.serve, target.identity)):
        return False
    if control.requests:
        return True
    # The operator has accepted a reference, whichever process gave its answers.
    with suppress(UnreadableError):
        path = chosen_reference(store, tier.name)
        if path and open_eval(path).result.started_at == control.measured_at:
            return False
    # Where a serve reports no start time, only a change shows that it was restarted.
    has_changed = result.changed or control.settings != without_secrets(tier.settings)
    return target.identity.boot_id is not None or not has_changed


def judge_comparison(
    result: Comparison, path: Path, target: Target, store: Store, allow_simulated: bool
) -> list[Finding]:
    verdicts = {result.verdict, verdict_of(result.findings), result.graded or "pass"}
    if not result.finished_at or verdicts != {"pass"}:
        return [finding("eval-not-passing", f"see {path}")]
    flaws = [*_other_serve(result, target), *_too_lenient(result, target, allow_simulated)]
    findings = [finding("eval-outdated", f"{path}: {flaw}") for flaw in flaws]
    if _is_control(target, result, store):
        seen = f"both sides were {result.control.base_url}"
        findings.append(finding("eval-against-itself", seen))
    return findings


def _other_serve(result: Comparison, target: Target) -> Iterator[str]:
    tier, side = target.tier, result.candidate
    if side.serve is None or side.base_url != tier.base_url:
        yield f"its candidate was {side.base_url or side.source}"
        return
    if side.model not in (target.model, *target.names_of_model):
        yield f"its candidate was the model {side.model}"
    if (side.settings, side.manner) != (without_secrets(tier.settings), manner_of(tier)):
        yield "the tier's settings have changed"
    # A restart counts too: it may bring a KV cache or an adapter that no fingerprint shows.
    yield from (change.message for change in identity_changes(side.serve, target.identity))


def _too_lenient(result: Comparison, target: Target, allow_simulated: bool) -> Iterator[str]:
    tier = target.tier
    began = min(result.candidate.measured_at or result.started_at, result.started_at)
    if (age := (now() - began).total_seconds()) > tier.eval_max_age:
        yield f"its candidate's answers are {spoken_duration(age)} old"
    if result.max_drop > tier.max_drop:
        yield f"it allowed a drop of {result.max_drop:g}, and the tier allows {tier.max_drop:g}"
    if result.simulated and not allow_simulated:
        yield "it was measured on the simulator"
    ran = {suite.name for suite in result.suites} | ({DRIFT} if result.drift else set())
    if left_out := [name for given in tier.suites if (name := Path(given).name) not in ran]:
        yield f"it did not run {', '.join(left_out)}"
    elif not result.suites and result.changed is not False:
        yield "the model changed, and no graded suite says that it is not worse"
