"""Run checks again, for the failures that a single reply can't show."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..config.file import Config
from ..config.tier import Tier
from ..errors import UsageError
from ..evals.identity import REFERENCE_FILE, SWAPPED, Reference, compare, identity_api
from ..evidence.document import Finding
from ..evidence.replay import Outcome
from ..evidence.run import Run, check_of
from ..evidence.store import Store
from ..gate.check import Check
from ..gate.plan import Plan, PlannedCheck, demands_of, make_plan
from ..gate.plugins import load_plugins
from ..gate.runner import Gate
from ..routers.proof import ROUTE_CHECK
from ..wire.untrusted import as_count, as_dict
from .stored import StoredFailure

# A small check is run several times, since its fault may come and go.
_FEWEST_RUNS, _RUNS_IF_UNSTEADY, _MOST_RUNS = 2, 5, 10
_MOST_REQUESTS, _MOST_TOKENS = 60, 100_000
_CRASHES = ("serve-died", "serve-stuck")
_ABOUT_A_CASE = ("case-failed", "case-undecided")


@dataclass
class Recheck:
    outcome: Outcome
    detail: str
    runs: int = 0
    # This run decided the outcome. For a pass, it is the run with the original seed.
    run: Run | None = None


@dataclass
class CheckReplayer:
    run: Run
    folder: Path | None
    is_a_replica: bool
    config: Config
    tier: Tier
    # The replay has its own store, so that these runs never count as a tier's evidence.
    store: Store
    tell: Callable[[str], None]
    _runs: dict[tuple[str, ...], list[Run]] = field(default_factory=dict)

    async def replay(self, failure: StoredFailure) -> Recheck:
        name, code = failure.result.name, failure.finding.code
        if code == "plugin-broken":
            return Recheck("cannot-tell", "its checks were never run; run the gate again")
        if self.is_a_replica and check_of(name) == ROUTE_CHECK:
            return Recheck("cannot-tell", "the router may pick another replica; run the gate again")
        try:
            plan = self._identity_plan(name) if code == SWAPPED else self._plan(failure)
        except UsageError as error:
            return Recheck("cannot-tell", f"{name} can't be run again: {error}")
        runs = self._runs.setdefault(tuple(plan.names), [])
        for count in range(1, self._runs_to_clear(failure, plan) + 1):
            if len(runs) < count:
                self.tell(f"running {', '.join(plan.names)} again")
                # The run's prompts may be in the serve's cache by now, which hides some faults.
                fresh = replace(plan, tier=plan.tier.model_copy(update={"seed": None}))
                runs.append(await Gate(fresh if runs else plan, self.store).run())
            if verdict := self._against(failure, runs[count - 1], count):
                return Recheck(*verdict, count, runs[count - 1])
        if why := self._asks_less(failure, plan, runs[0]):
            return Recheck("cannot-tell", f"{name} passes, but {why}", count, runs[0])
        return Recheck("fixed", f"{', '.join(plan.names)} passed {count} times", count, runs[0])

    def is_stressful(self, failure: StoredFailure) -> bool:
        """Return whether reproducing the failure needs load, or might crash the serve."""
        result, found = failure.result, failure.finding
        check = load_plugins(self.config.sections.plugins).checks.get(check_of(result.name))
        needs_load = result.alone == "pass" and not result.gentle
        return bool(found.part or needs_load or found.code in _CRASHES or (check and check.heavy))

    def has_pass_rate(self, failure: StoredFailure) -> bool:
        """Return whether the case is allowed some misses, so that only its check can judge it."""
        if failure.finding.code != "case-failed":
            return False
        names = {request.sample.case for request in failure.requests if request.sample}
        is_same = demands_of(self.tier)["cases"] == self.run.tier_settings.get("cases")
        return is_same and any(c.name in names and c.pass_rate < 1 for c in self.tier.read_cases())

    def _plan(self, failure: StoredFailure) -> Plan:
        """Plan the failed check, with the run's other checks if the failure may need them."""
        name, run = failure.result.name, self.run
        with_others = name not in run.checks or failure.result.alone == "pass"
        ran = [result.name for result in run.results if result.status != "skipped"]
        names = tuple(check for check in run.checks if check in ran) if with_others else (name,)
        plan = make_plan(self.config, self.tier.model_copy(update={"checks": names}))
        if missing := set(names) - set(plan.names):
            raise UsageError(f"no check is named {min(missing)!r}")
        steps = [
            replace(step, repeatable=False)
            for step in plan.steps
            if not step.check.exclusive or step.name == name or name not in run.checks
        ]
        return replace(plan, steps=steps)

    def _identity_plan(self, name: str) -> Plan:
        """Plan a comparison with the reference that a watcher kept beside the run."""
        try:
            kept = (self.folder / REFERENCE_FILE).read_bytes() if self.folder else b""
            check = Check(name, partial(compare, reference=Reference.model_validate_json(kept)))
        except (OSError, ValueError):
            raise UsageError(f"the run's {REFERENCE_FILE} is missing or damaged") from None
        step = PlannedCheck(check, None, True, False, identity_api(self.tier) or "chat")
        return Plan(self.config, self.tier, [step], {}, {})

    def _runs_to_clear(self, failure: StoredFailure, plan: Plan) -> int:
        own = (seen for seen in self.run.observations if seen.check in plan.names)
        sent = [seen for seen in own if not seen.alone]
        tokens = sum(as_count(as_dict(seen.usage).get("prompt_tokens")) or 0 for seen in sent)
        if not sent:
            return _FEWEST_RUNS
        affordable = min(_MOST_RUNS, _MOST_REQUESTS // len(sent), _MOST_TOKENS // (tokens or 1))
        fewest = _RUNS_IF_UNSTEADY if failure.result.alone == "pass" else _FEWEST_RUNS
        return max(affordable, fewest)

    def _against(
        self, failure: StoredFailure, again: Run, count: int
    ) -> tuple[Outcome, str] | None:
        """Return the outcome that a rerun shows, or None if it passed and the serve survived."""
        name = failure.result.name
        others = set(again.checks) - {name} if name in self.run.checks else set()
        concerned = [result for result in again.results if result.name not in others]
        found = [f for r in concerned for f in r.findings if f.verdict != "pass"]
        when = f"in run {count} of {name}, " if count > 1 else f"{name} was run again: "
        for new in found:
            if _is_same(new, failure.finding) and new.verdict == "fail":
                return "still-failing", when + new.message
        if found:
            return "cannot-tell", f"{when}{found[0].code}: {found[0].message}"
        if not concerned or any(r.name == name and not r.passed for r in concerned):
            return "cannot-tell", f"{when}it gave no verdict"
        return None

    def _asks_less(self, failure: StoredFailure, plan: Plan, again: Run) -> str | None:
        """Return the reason, if any, why a pass may not have tested what failed."""
        then, now = self.run.tier_settings, demands_of(plan.tier)
        name = failure.result.name
        steps = [s for s in plan.steps if s.name == name or name not in self.run.checks]
        matters = {
            "extra_body": True,
            "options": any(step.check.options for step in steps),
            "cases": any(step.check.name == "cases" for step in steps),
            "clients": any(step.check.name == "agent" for step in steps),
            "model_files": any(step.check.name == "template" for step in steps),
        }
        for key in (key for key in matters if matters[key] and then.get(key) != now.get(key)):
            return f"the tier's {key} is not what the run had"
        for feature, status in again.supports.items():
            if status == "refused" and self.run.supports.get(feature, status) != status:
                return f"the serve now refuses {feature}"
        limit, was = again.serve.context_limit, self.run.serve.context_limit
        lowered = any(found.code == "window-lowered" for found in again.findings())
        if lowered and limit and limit < (was or plan.tier.needle_ctx):
            return f"only in a window of {limit:,} tokens, which is smaller than the run's"
        return None


def _is_same(one: Finding, other: Finding) -> bool:
    if one.code in _ABOUT_A_CASE and one.message.split(":")[0] != other.message.split(":")[0]:
        return False
    return one.code == other.code
