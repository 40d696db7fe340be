"""After a change that was declared: is the serve worse than its baseline?"""

from collections.abc import Callable
from pathlib import Path

from ..config.tier import Tier
from ..errors import UsageError
from ..evals.drift_prompts import DRIFT
from ..evals.live import OneServe
from ..evals.stored import open_eval
from ..evidence.codes import finding
from ..evidence.evals import Comparison, Side
from ..evidence.nightly import Night
from ..evidence.run import Replica, Run
from ..latency.job import measuring

# A year of nights is read at once. The night's candidate.json has every answer.
_FLIPS_KEPT = 5


def declared_change_on(run: Run) -> str | None:
    """The first serve on which a declared change may have moved the model."""
    serves: list[Run | Replica] = [*run.replicas] or [run]
    for serve in serves:
        for result in (each for each in serve.results if each.name.partition("@")[0] == DRIFT):
            if result.metrics.get("declared") and result.metrics.get("changed") is not False:
                return serve.base_url
    return None


async def grade(
    night: Night, tier: Tier, reference: Path, folder: Path, tell: Callable[[str], None]
) -> None:
    sides = {"control": Side(source="the baseline"), "candidate": Side(source=tier.base_url)}
    result = Comparison.model_validate({"tier": tier.name, "max_drop": tier.max_drop, **sides})
    try:
        stored = open_eval(reference)
        if names := [each.name for each in stored.result.suites if each.kind != "drift"]:
            tell("graded suites")
            with measuring(result, None, tier.deadline, tier.given):
                await OneServe(result, tier, stored, names, None).run(folder, tell)
    except UsageError as error:
        result.findings.append(finding("samples-missing", str(error)))
    finally:
        # The check has told of the drift.
        told = ("model-changed", "drift-unknown")
        night.findings += (each for each in result.findings if each.code not in told)
        for suite in result.suites:
            night.suites.append(suite.model_copy(update={"flips": suite.flips[:_FLIPS_KEPT]}))
