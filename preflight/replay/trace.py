"""Play a soak's trace again, and cut it down to the few requests that still show its fault."""

import heapq
import re
import secrets
from collections.abc import Callable, Hashable, Iterator
from itertools import count
from pathlib import Path

import orjson
from pydantic import ValidationError

from ..config.tier import Tier
from ..errors import UsageError, innermost
from ..evidence.codes import finding
from ..evidence.document import Finding, Verdict, verdict_of, worst
from ..evidence.files import write_atomic
from ..evidence.replay import VERDICTS, Example, Failure, Replay, Shrunk
from ..evidence.run import Run
from ..evidence.soak import TRACE_FILE, Fault, Soak, Step
from ..evidence.store import Store, read
from ..gate.recorder import Recorder
from ..generate.search import shrink
from ..latency.job import connect_idle, time_limit
from ..send.sender import Sender
from ..soak.blame import MISMATCH
from ..soak.judge import NOT_RETRIED, Judge
from ..soak.player import Flight, Player
from ..soak.run import Rig
from ..soak.symptoms import SLIPS
from ..soak.trace import is_planned
from ..wire.protocols import PROTOCOLS
from ..wire.unreachable import UnreachableError
from .credentials import with_model

MOST_PLAYS = 60
# The part that is played again had this many faults, if the soak had as many.
_FAULTS_PLAYED = 12
# A fault is gone once it has stayed away where it had been expected this many times.
_EXPECTED = 5
_MOST_STEPS, _LONGEST_ROW, _LISTED = 5000, 16_384, 12
_QUIET_S = 30
_START_OF_A_SOAK = rb'(?s).*"serve-preflight/\d+",\s*"kind":\s*"soak"'


def is_soak(path: Path) -> bool:
    """Return whether the path is a soak's folder, or its result under any name."""
    file = path / Soak.FILE_NAME if path.is_dir() else path
    if not file.is_file():
        return False  # Reading a pipe would use up its start.
    try:
        with file.open("rb") as opened:
            return bool(re.match(_START_OF_A_SOAK, opened.read(200)))
    except OSError:
        return False


class SoakSource:
    """A stored soak. Only the part of its trace that is played again is held in memory."""

    def __init__(self, path: Path, store: Store) -> None:
        file = path / Soak.FILE_NAME if path.is_dir() else path
        soak = self.soak = read(Soak, file)
        # A name that comes from a file must not lead outside the folder.
        run_id, tier = Path(soak.run_id).name, Path(soak.tier).name
        places = [file.parent / run_id, file.parent, store.root / tier / run_id]
        traces = (place / TRACE_FILE for place in places)
        self._trace = next(filter(Path.is_file, traces), None)
        if soak.faults and (self._trace is None or soak.sizing is None):
            raise UsageError(f"{path}: the soak's {TRACE_FILE} is not beside it")
        self.steps = {fault.symptom: self._steps_of(fault) for fault in soak.faults}
        # The rules about credentials and settings are those of a gate run.
        shared = {"tier", "base_url", "model", "seed", "tier_settings"}
        self.as_run = Run(**soak.model_dump(include=shared), checks=[])

    def _steps_of(self, fault: Fault) -> list[Step]:
        """Return the steps up to the first few that had the fault, in the order of sending."""
        kept: list[tuple[int, int, Step]] = []
        faults = 0
        for number, step in enumerate(self._rows()):
            push = heapq.heappush if len(kept) < _MOST_STEPS else heapq.heappushpop
            push(kept, (step.id, number, step))
            faults += step.outcome == fault.symptom
            if faults >= _FAULTS_PLAYED or (faults and len(kept) >= _MOST_STEPS):
                break
        return [step for *_, step in sorted(kept)]

    def _rows(self) -> Iterator[Step]:
        assert self._trace
        with self._trace.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_ROW), b""), 1):
                try:
                    yield Step.model_validate_json(line)
                except ValidationError:
                    # A soak that was killed may leave half of its last row.
                    if line.endswith(b"\n") or len(line) == _LONGEST_ROW:
                        raise UsageError(f"{self._trace}: damaged: line {number}") from None


class TraceReplayer:
    def __init__(self, source: SoakSource, tier: Tier, tell: Callable[[str], None]) -> None:
        soak = source.soak
        self._source, self._tier, self._tell = source, tier, tell
        self._sent = self._plays = 0
        self._recorder = Recorder()
        against = [found for found in soak.findings if found.verdict != "pass"]
        if not soak.finished_at:
            against.append(finding("interrupted", "the soak did not finish"))
        self.result = Replay(
            tier=soak.tier,
            replayed_run_id=soak.run_id,
            replayed_urls=[soak.base_url],
            base_url=tier.base_url,
            sent_key=tier.api_key() is not None,
            sent_headers=bool(tier.headers),
            failures=[
                Failure(check="soak", finding=found, detail="only another soak can tell")
                for found in against
            ],
        )

    def describe(self) -> str:
        return f"{self._sent:,} requests sent again, in {self._plays} plays of the trace"

    def plan(self, *, shrink: bool) -> list[str]:
        lines = [
            f"soak: would play {len(self._source.steps[fault.symptom]):,} requests of the trace "
            f"on {self._tier.base_url}, to try {fault.code} again."
            for fault in self._source.soak.faults
        ]
        if lines and shrink:
            lines.append(
                f"Each trace that still fails would be shrunk, in up to {MOST_PLAYS} plays."
            )
        return lines or ["The soak has no fault to replay."]

    async def run(self, folder: Path, *, shrink: bool, keeps_model: bool) -> None:
        soak, result, tier = self._source.soak, self.result, self._tier
        if not soak.faults or soak.sizing is None:
            return
        self._recorder.folder = folder
        try:
            with time_limit(tier.deadline, result.findings):
                tier = tier if keeps_model else await with_model(tier, self._source.as_run)
                target = await connect_idle(tier, allow_busy=False)
                result.model, result.serve = target.model, target.identity
                result.simulated = target.simulated
                self._rig = Rig(Sender(target), soak.seed, soak.sizing, self._recorder)
                if failed := await self._rig.control():
                    result.findings.append(failed)
                    return
                for number, (fault, failure) in enumerate(self._faults(), 1):
                    steps = await self._settle(fault, failure)
                    if steps and shrink and fault.symptom not in NOT_RETRIED:
                        self._tell(f"shrinking the trace of {fault.code}")
                        await self._shrink(steps, fault, failure, folder / f"trace-{number}.jsonl")
        except Exception as error:
            if not isinstance(cause := innermost(error), UnreachableError):
                raise
            has_died = self._sent > 0
            result.findings.append(
                finding(*cause.problem) if has_died else cause.finding(tier.given)
            )

    def conclude(self) -> Verdict:
        result = self.result
        result.observations = self._recorder.observations(())
        undecided = [failure for failure in result.failures if failure.outcome == "cannot-tell"]
        if undecided and not result.findings:
            seen = f"{undecided[0].finding.code} in soak: {undecided[0].detail}"
            result.findings.append(finding("replay-undecided", seen))
        verdicts = [VERDICTS[failure.outcome] for failure in result.failures]
        return worst([*verdicts, verdict_of(result.findings)])

    def _faults(self) -> Iterator[tuple[Fault, Failure]]:
        left = [*self.result.failures]
        for fault in self._source.soak.faults:
            if failure := next((f for f in left if _is_about(f.finding, fault)), None):
                left.remove(failure)
                yield fault, failure

    async def _settle(self, fault: Fault, failure: Failure) -> list[Step]:
        """Give the failure its outcome, and return the steps that show it today, if any."""
        steps, judge = self._source.steps[fault.symptom], self._rig.new_judge()
        then = sum(step.outcome == fault.symptom for step in steps)
        then = fault.rate.faults if fault.symptom == MISMATCH else then
        for _ in range(-(-_EXPECTED // max(1, then))):
            flights = await self._play(steps, judge, fault)
            await judge.examine(_QUIET_S)
            blames = {blame.case.symptom: blame for blame in judge.blames()}
            failure.tries = judge.replies[()]
            blamed = [blame for blame in blames.values() if blame.is_the_serves]
            if (blame := blames.get(fault.symptom)) and blame.is_the_serves:
                failure.outcome, failure.detail = "still-failing", str(blame)
                failure.failed = blame.case.seen[()]
                failure.example = next(map(_example, flights), None)
                return steps
            if blamed:
                failure.outcome, failure.detail = "still-failing", f"in another way: {blamed[0]}"
                return []
        if blame and blame.is_in_doubt:
            failure.detail = str(blame)
        elif len(steps) >= _MOST_STEPS or not then or 2 * failure.tries < len(steps):
            failure.detail = "it did not show, but only a part of the trace was answered again"
        elif fault.symptom == MISMATCH and 2 * judge.scored < fault.rate.replies:
            failure.detail = f"it did not show, but only {judge.scored} replies were scored again"
        else:
            failure.outcome, failure.detail = "fixed", f"held in {failure.tries:,} replies"
        return []

    async def _play(self, steps: list[Step], judge: Judge, fault: Fault) -> list[Flight]:
        """Play the steps with new openings, and return the first few that had the symptom."""
        rig, showing = self._rig, list[Flight]()

        def note(flight: Flight) -> None:
            self._sent += 1
            if judge.note(flight) == fault.symptom and len(showing) < _EXPECTED:
                showing.append(flight)

        self._plays += 1
        rig.prompts.salt = secrets.token_hex(4)
        # A stored row has the conditions that it met then, and must not bring them along.
        plain = (step.model_copy(update={"conditions": _planned(step)}) for step in steps)
        await Player(rig.sender, rig.prompts, rig.sizing, note).play(plain)
        return showing

    async def _shrink(self, steps: list[Step], fault: Fault, failure: Failure, path: Path) -> None:
        rig, last_play, sent = self._rig, self._plays + MOST_PLAYS, self._sent
        best, culprit = steps, None
        stops = True

        async def shows(candidate: list[Step]) -> Flight | None:
            judge = Judge(rig.sender, rig.prompts, rig.rescorer, Recorder())
            flights = await self._play(candidate, judge, fault)
            if fault.symptom == MISMATCH:
                return await judge.first_mismatch()
            for flight in flights:
                if fault.symptom not in SLIPS or flight.is_long:
                    return flight
                if (await judge.alone(flight.step, same_words=False))[1] is None:
                    return flight
            return None

        async def still_fails(candidate: list[Step]) -> bool:
            nonlocal best, culprit
            # Twice in a row, or a fault that strikes at random would lead anywhere.
            if not (await shows(candidate) and (flight := await shows(candidate))):
                return False
            best, culprit, failure.example = candidate, flight.step, _example(flight)
            return True

        def cuts(current: list[Step]) -> Iterator[tuple[Hashable, list[Step]]]:
            first = culprit or next((s for s in current if s.outcome == fault.symptom), current[-1])
            for candidate in _smaller(current, first) if self._plays < last_play else ():
                yield tuple((step.id, step.width) for step in candidate), candidate

        try:
            await shrink(steps, cuts, still_fails)
            stops = self._plays >= last_play
        finally:
            failure.shrunk = Shrunk(
                requests=self._sent - sent,
                bytes_before=sum(map(self._bytes_of, steps)),
                bytes_after=sum(map(self._bytes_of, best)),
                conditions=fault.conditions,
                complete=not stops,
                steps_before=len(steps),
                steps_after=len(best),
                trace=[*_told(best, culprit)] if len(best) <= _LISTED else [],
            )
            write_atomic(path, b"".join(map(self._row, best[: _MOST_STEPS // 10])))
            self._tell(f"wrote {path}")

    def _bytes_of(self, step: Step) -> int:
        return round((step.tokens + step.shared_tokens) * self._rig.sizing.characters_a_token)

    def _row(self, step: Step) -> bytes:
        """Return a request's body, with what decides when it is sent and when it is cancelled."""
        timing = {"id", "after", "width", "pause_s", "cancel_at_token", "cancel_in_prefill"}
        body = self._rig.sender.target.prepare(self._rig.prompts.write(step).request).request
        row = step.model_dump(include=timing, exclude_none=True)
        return orjson.dumps(row | {"request": self._tier.redactor().tree(body)}) + b"\n"


def _is_about(found: Finding, fault: Fault) -> bool:
    return found.code == fault.code and found.verdict == "fail"


def _planned(step: Step) -> list[str]:
    return [condition for condition in step.conditions if is_planned(condition)]


def _example(flight: Flight) -> Example:
    reply = flight.reply
    path = PROTOCOLS[reply.api or "chat"].path
    expected = flight.written.expected if flight.step.task == "recall" else ""
    return Example(path=path, body=reply.request, expected=expected, seen=str(reply))


def _smaller(steps: list[Step], culprit: Step) -> Iterator[list[Step]]:
    """Yield parts of the trace that keep the failing step, the likeliest and cheapest first."""

    def is_kin(step: Step) -> bool:
        is_sibling = step.family is not None and step.family == culprit.family
        return is_sibling or step.conversation == culprit.conversation

    at = next(index for index, step in enumerate(steps) if step.id == culprit.id)
    candidates = [[steps[at]], [*filter(is_kin, steps)]]
    for reach in (4, 16, 64, 256, 1024):
        near = range(at - reach, at + 3)
        candidates.append([s for index, s in enumerate(steps) if index in near or is_kin(s)])
    for parts in (2, 4, 8, 16):
        size = -(-len(steps) // parts)
        for start in range(0, len(steps), size):
            cut = range(start, start + size)
            candidates.append(
                [s for index, s in enumerate(steps) if index == at or index not in cut]
            )
    yield from (candidate for candidate in candidates if len(candidate) < len(steps))
    if len(steps) > 1 and any(step.width > 1 for step in steps):
        earlier = [None, *(step.id for step in steps)]
        pairs = zip(steps, earlier, strict=False)
        yield [step.model_copy(update={"width": 1, "after": after}) for step, after in pairs]


def _told(steps: list[Step], culprit: Step | None) -> Iterator[str]:
    """Describe each request of a short trace, with its conversations numbered from 1."""
    places = {step.id: place for place, step in enumerate(steps, 1)}
    numbers, names = count(1), dict[int, int]()
    for step in steps:
        if step.conversation not in names:
            names[step.conversation] = next(numbers)
        parts = {
            f"turn {step.turn + 1} of conversation {names[step.conversation]}": True,
            f"on a shared prefix of about {step.shared_tokens:,} tokens": step.shared_tokens,
            f"with about {step.tokens:,} tokens of its own": True,
            f"on {step.adapter}": step.adapter,
            f"counting for {step.answer_tokens:,} tokens": step.task in ("count", "ramble"),
            f"once request {places.get(step.after or 0)} has ended": step.after in places,
            "cancelled in its prefill": step.cancel_in_prefill,
            f"cancelled at token {step.cancel_at_token}": step.cancel_at_token,
            "goes wrong": culprit and step.id == culprit.id,
        }
        said = ", ".join(part for part, holds in parts.items() if holds)
        yield f"request {places[step.id]}: {said}"
