"""Decide whether the replies with one symptom are the serve's fault or the model's."""

import math
from collections import Counter
from dataclasses import dataclass, field

from ..evidence.soak import Fault, Share, Step
from .conditions import Cause, Tally, best_cause, log_chance, log_chance_of_hits, split, threshold
from .player import ANSWER, BACKEND, LATE
from .prompts import VALUES
from .symptoms import GARBLED, LEAK, MISCOUNTED, SLIPS, WRONG

MISMATCH = "rescore-mismatch"
_CODES = {WRONG: "answers-corrupted", MISCOUNTED: "answers-corrupted", GARBLED: "reply-garbled"}
_VERBS = {
    WRONG: "had a wrong answer",
    MISCOUNTED: "lost their place in a count",
    GARBLED: "were garbled",
    LEAK: "held another conversation's value",
    MISMATCH: "that were scored again got other logprobs",
}
_UNDER_LOAD = "under load"
_PROOF, _DOUBT, _BEYOND_CHANCE = math.log(2e-3), math.log(0.02), math.log(1e-6)
# There are this many numbers of six different digits.
_CHANCE_OF_A_LEAK = VALUES / 136_080
_FEWEST_FLIPS, _RARE, _CLIFF = 5, 0.01, 3


@dataclass
class Case:
    """The evidence about one symptom."""

    symptom: str
    example: str
    requests: list[int] = field(default_factory=list)
    tasks: set[str] = field(default_factory=set)
    seen: Tally = field(default_factory=Tally)
    # Those that were asked again, alone and after another opening, by whether that was right.
    recovered: Tally = field(default_factory=Tally)
    repeated: Tally = field(default_factory=Tally)
    # Further such tries of those that recovered. They measure the model's own rate.
    to_try: list[Step] = field(default_factory=list)
    tries: int = 0
    failed_tries: int = 0
    # Those that were asked again in the very same words, by whether that was right.
    flipped: int = 0
    unflipped: int = 0
    # Those that need no statistics, such as one whose logprobs changed when it was scored again.
    proven: int = 0
    # The depths at which the latest long counts went wrong, and the values that leaked.
    depths: list[int] = field(default_factory=list)
    leaked: set[str] = field(default_factory=set)


@dataclass
class Blame:
    case: Case
    # All replies to the tasks in which the symptom showed.
    replies: Counter[Cause]
    is_greedy: bool
    # The count of numbers that the model invented, and the longest count that was right.
    invented: int
    deepest_right: int
    rounds: int

    def __post_init__(self) -> None:
        case = self.case
        # Known mistakes of the model's would hide the cause, unless they are all that there is.
        is_mixed = case.recovered[()] and case.repeated[()] and not self._lasting_cause()
        self._faults = case.seen - case.repeated if is_mixed else case.seen
        self.cause, self._chance = best_cause(self._faults, self.replies)
        # A fault that is gone on a quiet serve needs something of the load, and not just age.
        if case.recovered[()] > case.repeated[()] and _names(self.cause, LATE):
            other, _ = best_cause(self._faults, self.replies, lambda n: not n.startswith(LATE))
            self.cause = other or self.cause
        # Long answers are too few for statistics, and each one shows how long it was right.
        if len(case.depths) == case.seen[()]:
            shared = (key for key, count in case.seen.items() if count == case.seen[()])
            lengths = [key for key in shared if len(key) == 1 and key[0].startswith(ANSWER)]
            self.cause = max(lengths, key=threshold, default=self.cause)

    @property
    def is_the_serves(self) -> bool:
        case = self.case
        if case.symptom not in SLIPS or case.proven or self._lasting_cause() or self.beats_control:
            return True
        if case.symptom == LEAK:
            hits = len(case.leaked)
            chance = log_chance_of_hits(hits, hits + self.invented, _CHANCE_OF_A_LEAK)
            return chance < math.log(1.1 * _CHANCE_OF_A_LEAK)
        if case.symptom == GARBLED:
            return case.flipped > 2 * case.unflipped or self._chance < _BEYOND_CHANCE
        if case.symptom == MISCOUNTED:
            return self._is_a_cliff()
        # A greedy model repeats its own mistakes. These are too rare for the control to measure.
        is_rare = (
            case.seen[()] < _RARE * self.replies[()] and case.failed_tries <= _RARE * case.tries + 1
        )
        return self.is_greedy and is_rare and case.flipped >= max(_FEWEST_FLIPS, 4 * case.unflipped)

    @property
    def beats_control(self) -> bool:
        """Return whether it is clearly more frequent under load than alone."""
        return self._chance_against_control() < _PROOF - math.log(self.rounds)

    @property
    def is_in_doubt(self) -> bool:
        case = self.case
        if case.symptom != MISCOUNTED and not case.recovered[()] + case.repeated[()]:
            return not case.tasks <= {"count", "ramble"}  # It was stopped before the control.
        is_steady = self.is_greedy and case.symptom != MISCOUNTED and not case.failed_tries
        has_flips = is_steady and case.flipped > 4 * case.unflipped
        return has_flips or (not case.failed_tries and self._chance_against_control() < _DOUBT)

    @property
    def fault(self) -> Fault:
        case = self.case
        tried = case.recovered[()] + case.repeated[()] + case.tries
        fault = Fault(
            code=_CODES.get(case.symptom, case.symptom),
            symptom=case.symptom,
            rate=Share(faults=case.seen[()], replies=self.replies[()]),
            conditions=[*self.cause] or [_UNDER_LOAD] * self.beats_control,
            alone=Share(faults=case.repeated[()] + case.failed_tries, replies=tried),
        )
        if self.cause:
            fault.with_conditions, fault.otherwise = split(case.seen, self.replies, self.cause)
        return fault

    @property
    def fix(self) -> str | None:
        """Return another fix than the code's, if the fault outlasts the load."""
        if _names(self.cause, BACKEND):
            return "Take that backend out of the router, and gate it by itself."
        if _names(self.cause, LATE) and self.case.repeated[()] > self.case.recovered[()]:
            return "Restart the serve and gate it: it went bad with use. Its log may say why."
        return None

    def __str__(self) -> str:
        fault = self.fault
        verb = _VERBS.get(fault.symptom, "had this fault")
        said = f"{fault.rate} replies {verb} ({percent(fault.rate.faults / fault.rate.replies)})"
        if fault.conditions:
            is_only = not (fault.otherwise or fault.alone).faults
            said += f", {'only' if is_only else 'mostly'} {' and '.join(fault.conditions)}"
        if fault.otherwise:
            said += f": {fault.with_conditions} there, and {fault.otherwise} elsewhere"
        if fault.alone.replies:
            said += f". Alone and uncached, {fault.alone} tries went wrong"
        return f"{said}. The first: {self.case.example}"

    def _chance_against_control(self) -> float:
        """If the model slips at random, a request that slipped once is at least as likely to again.

        So tries of those requests overstate the model's own rate, and never understate it.
        """
        case, chances = self.case, [0.0]
        for cause in {(), self.cause}:
            # Only a sample of the wrong replies is asked again, which stands for a share of all.
            asked = case.recovered[cause] + case.repeated[cause]
            replies = math.ceil(self.replies[cause] * asked / max(1, case.seen[cause]))
            loaded = Share(faults=case.recovered[cause], replies=replies)
            chances.append(log_chance(loaded, Share(faults=case.failed_tries, replies=case.tries)))
        return min(chances)

    def _lasting_cause(self) -> bool:
        """A worn serve or a bad backend is wrong alone too, and a model can't know of either."""
        seen = self.case.seen
        cause, chance = best_cause(
            seen, self.replies, lambda name: name.startswith((BACKEND, LATE))
        )
        there, elsewhere = split(seen, self.replies, cause)
        is_stark = there.faults * elsewhere.replies >= 3 * elsewhere.faults * there.replies
        return chance < _BEYOND_CHANCE and is_stark

    def _is_a_cliff(self) -> bool:
        """Return whether several different counts went wrong at one depth, and none got past it."""
        depths = self.case.depths
        deepest = max([self.deepest_right, *depths])
        return sum(depth >= 0.97 * deepest for depth in depths) >= _CLIFF


def _names(cause: Cause, kind: str) -> bool:
    return any(condition.startswith(kind) for condition in cause)


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"
