"""Whether a run asked as much of a serve as its tier does."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..config.urls import address_of
from ..config.waivers import WaiveTable, waivers_in
from ..evidence.run import Run
from ..gate.plan import HARDER_WHEN_LARGER, Plan, demands_of
from ..send.pacing import GENTLE


def shortfalls(run: Run, plan: Plan) -> list[str]:
    """Return the ways in which the run asked less than the tier does."""
    statuses = {result.name: result.status for result in run.results}
    short = [
        f"{step.name} did not run"
        for step in plan.steps
        if step.name not in statuses or (step.asked_by_name and statuses[step.name] == "skipped")
    ]
    short += [f"the plugin {name} does not load" for name in plan.broken_plugins]
    if any(finding.code == "window-lowered" for finding in run.findings()):
        short.append("its window was lowered to the serve's limit")
    if plan.most_when_busy > GENTLE and any(result.gentle for result in run.results):
        short.append(f"the serve had users, and got only {GENTLE} requests at a time")
    wanted_urls = {address_of(url) for url in plan.tier.only_replicas}
    if left_out := [
        u for u in run.replicas_left_out if not wanted_urls or address_of(u) in wanted_urls
    ]:
        short.append(f"the replicas {', '.join(left_out)} were left out")
    for key, wanted in demands_of(plan.tier).items():
        had = run.tier_settings.get(key)
        if not _is_as_hard(key, had, wanted):
            plain = not isinstance(had, dict) and not isinstance(wanted, dict)
            short.append(f"{key} was {had}, and is {wanted}" if plain else f"{key} has changed")
    return short


def _is_as_hard(key: str, had: Any, wanted: Any) -> bool:
    if key == "waive":
        return _waives_no_more(had, wanted)
    if key in ("replicas_must_match", "clients"):
        return isinstance(had, list) and set(had) >= set(wanted)
    if (key, had) == ("max_concurrency", None) or (key, had, wanted) == ("needle_ctx", None, None):
        return True
    if key in (*HARDER_WHEN_LARGER, "max_concurrency"):
        return isinstance(had, int) and wanted is not None and had >= wanted
    return bool(had == wanted)


def _waives_no_more(had: object, wanted: object) -> bool:
    read = TypeAdapter(WaiveTable).validate_python
    try:
        then, now = waivers_in(read(had)), waivers_in(read(wanted))
    except ValidationError:
        return False
    return all(any(waiver.includes(used) for waiver in now) for used in then)
