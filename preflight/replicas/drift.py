"""Which replicas predict otherwise than the rest."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import anyio

from ..config.tier import Tier
from ..errors import UsageError, innermost
from ..evals.drift import judge_drift
from ..evals.drift_prompts import DRIFT
from ..evals.samples import Openings
from ..evals.sender import SampleSender
from ..evals.suites import drift_over
from ..evals.suites.base import Draw
from ..evidence.codes import catalogue, finding
from ..evidence.document import Finding
from ..evidence.evals import EvalSample
from ..evidence.run import Difference, Run
from ..wire.target import UnreachableError, connect, pacer_for
from .differences import split
from .merge import named
from .turns import Turns

_PROMPTS = 24
# Each holds its logprobs until it is placed.
_AT_ONCE = 16


class _Group(NamedTuple):
    """Replicas that predict as the first of them does."""

    samples: list[EvalSample]
    urls: list[str]


def worth_measuring(tier: Tier, runs: Sequence[Run]) -> list[str]:
    """It costs more than a gate. So the tier must ask for it, or the replicas give a reason."""
    alive = [run for run in runs if _is_alive(run)]
    told = {(r.model, r.serve.version, r.serve.fingerprint, r.serve.template_tokens) for r in alive}
    is_wanted = DRIFT in (*tier.suites, *tier.replicas_must_match) or len(told) > 1
    # Vectors are cheap to compare, and those of all replicas go into one index.
    is_wanted |= not tier.generates
    return [run.base_url for run in alive] if is_wanted and len(alive) > 1 else []


class ReplicaDrift:
    def __init__(self, tier: Tier) -> None:
        self._tier = tier
        self._groups: list[_Group] = []
        # Why a replica is in no group.
        self._unplaced: dict[str, str] = {}
        self._due: list[str] = []

    async def measure(self, replicas: Sequence[Tier], turns: Turns) -> None:
        self._due = [each.base_url for each in replicas]
        self._unplaced = dict.fromkeys(self._due, "it was not measured in time")
        slots = anyio.Semaphore(_AT_ONCE)

        async def one(replica: Tier) -> None:
            async with slots, turns.of(replica.base_url):
                try:
                    self._place(replica.base_url, await self._answers(replica))
                except* (UnreachableError, UsageError) as errors:
                    self._unplaced[replica.base_url] = str(innermost(errors))

        async with anyio.create_task_group() as group:
            for replica in replicas:
                group.start_soon(one, replica)

    def describe(self) -> str | None:
        return f"measuring drift on {len(self._due)} replicas" if self._due else None

    def differences(self) -> list[Difference]:
        if len(self._groups) < 2:
            return []
        usual, *others = sorted(self._groups, key=lambda group: -len(group.urls))
        values = dict.fromkeys(usual.urls, "alike")
        for group in others:
            drift = judge_drift(usual.samples, group.samples)
            why = "".join(f"; {hint}" for hint in drift.hints[:1])
            values |= dict.fromkeys(group.urls, f"different (drift {drift.value or 0:.4f}{why})")
        return split("drift", {url: values[url] for url in self._due if url in values})

    def findings(self) -> list[Finding]:
        by_reason = defaultdict[str, list[str]](list)
        for url, why in self._unplaced.items():
            by_reason[why].append(url)
        is_demanded = DRIFT in self._tier.replicas_must_match
        return [
            finding(
                "drift-unknown", f"{named(urls)}: {why}", effect=None if is_demanded else "warns"
            )
            for why, urls in by_reason.items()
        ]

    async def _answers(self, replica: Tier) -> list[EvalSample]:
        draw, places = Draw("", 1, openings := Openings()), range(self._tier.samples or _PROMPTS)
        samples = drift_over(replica.api[0]).write(draw, places)
        with anyio.move_on_after(replica.deadline):
            sender = SampleSender(await connect(replica, pacer=pacer_for(replica)), openings)
            for _ in range(2):
                await sender.answer_once(samples)
        return samples

    def _place(self, url: str, samples: list[EvalSample]) -> None:
        # One that is not even the same as itself can't be what others are held against.
        unknown = None if (own := judge_drift(samples, samples)).changed is False else own
        for group in () if unknown else self._groups:
            if (drift := judge_drift(group.samples, samples)).changed is False:
                group.urls.append(url)
                del self._unplaced[url]
                return
            unknown = unknown if drift.changed else drift
        if unknown:
            self._unplaced[url] = unknown.detail
        else:
            self._groups.append(_Group(samples, [url]))
            del self._unplaced[url]


def _is_alive(run: Run) -> bool:
    codes = (catalogue().get(cause.finding.code) for cause in run.causes)
    is_lost = any(code and code.area in ("connection", "run") for code in codes)
    return not is_lost and any(each.status == 200 for each in run.observations)
