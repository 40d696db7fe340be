"""Find the replicas whose predictions differ from those of the others."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import anyio

from ..config.tier import Tier
from ..errors import UsageError, innermost
from ..evals.answering import Answerer
from ..evals.drift import judge_drift, may_differ
from ..evals.drift_prompts import DRIFT
from ..evals.samples import Openings
from ..evals.signs import FEWEST_PROMPTS
from ..evals.suites import drift_over
from ..evals.suites.base import Draw
from ..evidence.codes import catalogue, finding
from ..evidence.document import Finding
from ..evidence.evals import Drift, EvalSample
from ..evidence.run import Difference, Run
from ..send.connect import connect, pacer_for
from ..send.tasks import gather
from ..wire.unreachable import UnreachableError
from .differences import differing_fields, split
from .merge import named
from .scheduler import GpuScheduler

_PROMPTS = 24
# The first drift prompts are short, and have no tools.
_SCREENING_PROMPTS = 4
# Each replica's logprobs stay in memory until it is placed in a group.
_AT_ONCE = 16


class _Group(NamedTuple):
    """A group of replicas that predict the same as its first member."""

    samples: list[EvalSample]
    urls: list[str]


class _Unplaced(NamedTuple):
    why: str
    # It was measured, and the result is neither the same nor a change.
    is_unsettled: bool = False


def _has_reason_to_measure(tier: Tier, alive: Sequence[Run]) -> bool:
    """Drift costs more than a gate, so the tier must ask for it or the replicas must differ."""
    differ = bool(differing_fields(alive) - {"boot_id", "context_limit"})
    is_wanted = DRIFT in (*tier.suites, *tier.replicas_must_match) or differ
    # Vectors are cheap to compare, and those of all replicas go into one index.
    return is_wanted or not tier.generates


class ReplicaDrift:
    def __init__(self, tier: Tier, scheduler: GpuScheduler) -> None:
        self._tier = tier
        self._scheduler = scheduler
        self._groups: list[_Group] = []
        # This says why a replica is in no group.
        self._unplaced: dict[str, _Unplaced] = {}
        self._due: list[str] = []

    async def measure(self, replicas: Sequence[Tier], runs: Sequence[Run]) -> None:
        """Compare the replicas that answer. Those that look alike get only a few prompts."""
        alive = {run.base_url: run for run in runs if _is_alive(run)}
        replicas = [replica for replica in replicas if replica.base_url in alive]
        if not _has_reason_to_measure(self._tier, [*alive.values()]):
            # Other weights can lie under the same name, path and fingerprint.
            replicas = [replica for replica in replicas if alive[replica.base_url].passed]
            if not await self._screening_differs(replicas):
                return
        if len(replicas) > 1:
            count = max(self._tier.samples or _PROMPTS, FEWEST_PROMPTS)
            await self._ask(replicas, count, 2, self._place)

    async def _screening_differs(self, replicas: Sequence[Tier]) -> bool:
        answers: dict[str, list[EvalSample]] = {}
        if len(replicas) > 1:
            await self._ask(replicas, _SCREENING_PROMPTS, 1, answers.__setitem__)
        for url in answers:
            del self._unplaced[url]
        # A replica that answered nothing would make all the others look alike.
        first = min(answers.values(), key=_errors_in, default=[])
        return any(
            may_differ(first, samples) or _errors_in(samples) > _errors_in(first)
            for samples in answers.values()
        )

    async def _ask(
        self,
        replicas: Sequence[Tier],
        count: int,
        passes: int,
        take: Callable[[str, list[EvalSample]], None],
    ) -> None:
        self._due = [replica.base_url for replica in replicas]
        self._unplaced = dict.fromkeys(self._due, _Unplaced("it was not measured in time"))

        async def ask(replica: Tier) -> None:
            async with self._scheduler.slot(replica.base_url):
                try:
                    with anyio.move_on_after(replica.deadline):
                        take(replica.base_url, await _answers(replica, count, passes))
                except* (UnreachableError, UsageError) as errors:
                    self._unplaced[replica.base_url] = _Unplaced(str(innermost(errors)))

        await gather(map(ask, replicas), _AT_ONCE)

    def describe(self) -> str | None:
        return f"measuring drift on {len(self._due)} replicas" if self._due else None

    def failing_code(self) -> str | None:
        """Return the code with which the replicas' difference fails, or None if it only warns."""
        drifts = [drift for _, drift in self._against_the_usual()]
        if any(drift.method == "vectors" for drift in drifts):
            return "vectors-moved"
        return "replicas-differ" if any(drift.margin == "far" for drift in drifts) else None

    def _against_the_usual(self) -> list[tuple[_Group, Drift]]:
        self._groups.sort(key=lambda group: -len(group.urls))
        return [(g, judge_drift(self._groups[0].samples, g.samples)) for g in self._groups[1:]]

    def differences(self) -> list[Difference]:
        if not (others := self._against_the_usual()):
            return []
        values = dict.fromkeys(self._groups[0].urls, "alike")
        for group, drift in others:
            why = "".join(f"; {hint}" for hint in drift.hints[:1])
            values |= dict.fromkeys(group.urls, f"different (drift {drift.value or 0:.4f}{why})")
        return split("drift", {url: values[url] for url in self._due if url in values})

    def findings(self) -> list[Finding]:
        by_reason = defaultdict[_Unplaced, list[str]](list)
        for url, reason in self._unplaced.items():
            by_reason[reason].append(url)
        may_warn = DRIFT not in self._tier.replicas_must_match and self._tier.api[0] != "embeddings"
        return [
            finding(
                "drift-unknown",
                f"{named(urls)}: {why}",
                effect="warns" if may_warn and is_unsettled else None,
            )
            for (why, is_unsettled), urls in by_reason.items()
        ]

    def _place(self, url: str, samples: list[EvalSample]) -> None:
        # A replica that differs even from itself can't be the standard for others.
        if (own := judge_drift(samples, samples)).changed is not False:
            self._unplaced[url] = _Unplaced(own.detail, own.value is not None)
            return
        unknown = None
        for group in self._groups:
            if (drift := judge_drift(group.samples, samples)).changed is False:
                group.urls.append(url)
                break
            unknown = unknown if drift.changed else drift
        else:
            if unknown:
                self._unplaced[url] = _Unplaced(unknown.detail, unknown.value is not None)
                return
            self._groups.append(_Group(samples, [url]))
        del self._unplaced[url]


async def _answers(replica: Tier, count: int, passes: int) -> list[EvalSample]:
    draw = Draw("", 1, openings := Openings())
    samples = drift_over(replica.api[0]).write(draw, range(count))
    answerer = Answerer(await connect(replica, pacer=pacer_for(replica)), openings)
    for _ in range(passes):
        await answerer.answer_once(samples)
    return samples


def _errors_in(samples: list[EvalSample]) -> int:
    return sum(bool(answer.error) for sample in samples for answer in sample.answers)


def _is_alive(run: Run) -> bool:
    codes = (catalogue().get(cause.finding.code) for cause in run.causes)
    is_lost = any(code and code.area in ("connection", "run") for code in codes)
    return not is_lost and any(seen.status == 200 for seen in run.observations)
