"""Does stored evidence vouch for the serve that is running now?"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import anyio

from ..config.tier import Tier
from ..config.units import spoken_duration
from ..config.urls import address_of, same_serve
from ..evidence.codes import finding
from ..evidence.document import Finding, now, verdict_of
from ..evidence.lifecycle import lifecycle
from ..evidence.promotion import Verification
from ..evidence.run import Identity, Replica, Run
from ..evidence.store import Store, UnreadableError, read
from ..gate.plan import Plan
from ..replicas.members import Members, find_members
from ..replicas.merge import merged_findings, named
from ..send.connect import connect
from ..send.target import Target
from ..wire.unreachable import UnreachableError
from .coverage import shortfalls

_log = logging.getLogger(__name__)
RESTART_UNKNOWN = "restart-unknown"
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class EvidenceTerms:
    max_age: float
    allow_simulated: bool


async def verify(
    result: Verification,
    plan: Plan,
    store: Store,
    terms: EvidenceTerms,
    file: Path | None = None,
    members: Members | None = None,
    just_run: str | None = None,
) -> None:
    """Fill in `result`. It holds only for this moment, so it is not stored.

    `just_run` is the id of a run that the caller has just made. Only such a run can vouch for a
    serve that does not report its start time.
    """
    with lifecycle(result, None):
        if chosen := _choose(plan, store, file, result.findings):
            path, run = chosen
            _log.debug("%s: judging the run %s", result.tier, run.run_id)
            result.evidence, result.evidence_run_id = str(path), run.run_id
            result.evidence_finished_at = run.finished_at
            result.findings += _judge_run(run, terms.max_age, terms.allow_simulated)
            members = members or await find_members(plan.config, plan.tier)
            found = await _judge_members(run, members, terms.allow_simulated)
            result.findings += [item for item in found if item.code != RESTART_UNKNOWN]
            if run.run_id != just_run and verdict_of(result.findings) == "pass":
                result.findings += [item for item in found if item.code == RESTART_UNKNOWN]
    codes = ", ".join(found.code for found in result.findings) or "no finding"
    _log.debug("%s: verify: %s (%s)", result.tier, result.verdict, codes)


def _choose(
    plan: Plan, store: Store, file: Path | None, findings: list[Finding]
) -> tuple[Path, Run] | None:
    """Return the newest finished run that covers the tier, and add any objections to `findings`."""
    tier = plan.tier.name
    newest = store.newest_path(Run, tier)
    # The copy of the run that finished last comes too: it may have started before the others.
    paths = [newest] if newest.exists() else []
    paths += store.newest_first(Run, tier)
    chosen = (file, read(Run, file)) if file else None
    others: list[Run] = []
    for path in paths:
        try:
            run = read(Run, path, without=("observations",))
        except UnreadableError as error:
            if chosen and path != newest and path.parent.name < chosen[1].run_id:
                break
            findings.append(finding("evidence-unreadable", str(error)))
            continue
        is_newer = chosen is None or (not file and run.started_at >= chosen[1].started_at)
        if is_newer and run.finished_at and not shortfalls(run, plan):
            chosen = path, run
        elif is_newer:
            why = "covers less than the tier asks" if run.finished_at else "has not finished"
            _log.debug("%s: passing over the run %s, which %s", tier, run.run_id, why)
        others.append(run)
        if chosen and path != newest and run.started_at < chosen[1].started_at:
            break

    if chosen is None or (file and shortfalls(chosen[1], plan)):
        nearest = chosen[1] if chosen else next(iter(others), None)
        findings += _why_none(plan, nearest, store, unreadable=bool(findings))
        return None
    later = {found.message: found for run in others for found in _judge_later(run, chosen[1])}
    findings += later.values()
    return chosen


def _why_none(plan: Plan, nearest: Run | None, store: Store, *, unreadable: bool) -> list[Finding]:
    if nearest is None:
        missing = finding("evidence-missing", f"{store.root / plan.tier.name} holds no run")
        return [] if unreadable else [missing]
    if nearest.finished_at is None:
        return [finding("later-run-unfinished", f"the run {nearest.run_id} has not finished")]
    why = "; ".join(shortfalls(nearest, plan))
    return [finding("evidence-weaker", f"in the run {nearest.run_id}, {why}")]


def _judge_later(run: Run, chosen: Run) -> Iterator[Finding]:
    verdict = run.stored_verdict()
    is_a_copy = (run.run_id, verdict) == (chosen.run_id, chosen.stored_verdict())
    if is_a_copy or (run.finished_at or run.started_at) < chosen.started_at:
        return
    if verdict == "fail":
        yield finding("later-run-failed", f"the run {run.run_id} failed: {_causes(run)}")
    elif verdict == "inconclusive" or run.finished_at is None:
        yield finding("later-run-unfinished", f"the run {run.run_id} has reached no verdict")


def _judge_run(run: Run, max_age: float, allow_simulated: bool) -> Iterator[Finding]:
    if run.finished_at is None or run.stored_verdict() != "pass":
        yield finding("evidence-not-passing", f"the run {run.run_id} did not pass: {_causes(run)}")
    age = now() - (run.finished_at or run.started_at)
    if age < -_CLOCK_SKEW:
        yield finding("evidence-from-the-future", f"the run is dated {run.finished_at}")
    elif age.total_seconds() > max_age:
        ages = f"{spoken_duration(age.total_seconds())} old, and {spoken_duration(max_age)}"
        yield finding("evidence-stale", f"the run is {ages} is allowed")
    if run.simulated and not allow_simulated:
        yield finding("evidence-simulated", "the run was against the simulator")


async def _judge_members(run: Run, members: Members, allow_simulated: bool) -> list[Finding]:
    """Judge each current replica against its own record. Replicas that have left are ignored."""
    records: dict[object, Run | Replica] = {address_of(e.base_url): e for e in run.replicas}
    records = records or {address_of(run.base_url): run}
    found: dict[str, list[Finding]] = {url: [] for url in members.urls}

    async def judge(replica: Tier) -> None:
        own = found[replica.base_url]
        record = records.get(address_of(replica.base_url), run if members.is_one_serve else None)
        if record is None:
            own.append(finding("replica-joined", f"it was not asked in the run {run.run_id}"))
            return
        try:
            own += _judge_serve(record, await connect(replica), allow_simulated)
        except UnreachableError as error:
            own.append(error.finding(replica.given))

    async with anyio.create_task_group() as group:
        for replica in members.asked:
            group.start_soon(judge, replica)
    told = found[members.tier.base_url] if members.is_one_serve else merged_findings(found)
    return [*told, *members.findings]


def _judge_serve(run: Run | Replica, target: Target, allow_simulated: bool) -> Iterator[Finding]:
    if target.simulated and not run.simulated and not allow_simulated:
        yield finding("evidence-simulated", "the serve is the simulator")
    if not same_serve(run.base_url, target.tier.base_url):
        yield _changed("url", run.base_url, target.tier.base_url)
    elif run.model not in target.names_of_model:
        yield _changed("model", run.model, target.model if target.card else "not listed")
    else:
        yield from identity_changes(run.serve, target.identity)
        if target.identity.boot_id is None:
            yield finding(RESTART_UNKNOWN, "the serve does not report when it started")


def identity_changes(then: Identity, current: Identity) -> Iterator[Finding]:
    """Yield only the deepest change, since a new version also brings a restart and the rest."""
    changes = then.diff(current)
    if changes.keys() & {"engine", "version"}:
        yield _changed("version", *(f"{serve.engine} {serve.version}" for serve in (then, current)))
    elif "fingerprint" in changes:
        yield _changed("fingerprint", *changes["fingerprint"])
    elif "context_limit" in changes:
        yield _changed("context", *changes["context_limit"])
    elif counts := changes.get("template_tokens"):
        seen = "the fixed prompt was {} tokens, and is {}".format(*counts)
        yield finding("serve-template-changed", seen)
    elif changes:
        yield finding("serve-restarted", "the serve's process is not the one that was checked")


def _changed(what: str, then: object, current: object) -> Finding:
    return finding(f"serve-{what}-changed", f"the {what} was {then}, and is {current}")


def _causes(run: Run) -> str:
    codes = {found.code: None for found in run.findings() if found.verdict != "pass"}
    failing = [result.name for result in run.results if result.status not in ("pass", "skipped")]
    if bad := [replica.base_url for replica in run.replicas if replica.verdict != "pass"]:
        return f"{', '.join(codes or failing)} on {named(bad)}"
    says = f"its verdict is {run.verdict}" if run.finished_at and not run.passed else ""
    return ", ".join(codes or failing) or says or "it is incomplete"
