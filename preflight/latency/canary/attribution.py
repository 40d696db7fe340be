"""Decide whether a difference between two tiers can be attributed to one setting."""

from collections.abc import Iterable

from ...config.deployment import Rule, normalised, spell
from ...config.secrets import without_secrets
from ...config.tier import Tier
from ...evidence.codes import finding
from ...evidence.latency import Canary


def attribute(result: Canary, control: Tier, canary: Tier, rules: Iterable[Rule]) -> None:
    ours, theirs = normalised(control.settings), normalised(canary.settings)
    changed = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
    result.changed_settings = changed
    if len(changed) < 2:
        return
    arms = []
    for key in changed:
        arm = {name: value for name, value in (ours | {key: theirs.get(key)}).items() if value}
        if not any(rule.is_broken_by(arm) for rule in rules):
            arms.append(without_secrets({key: theirs.get(key)}))
    result.single_change_arms = list(arms)
    allowed = "; ".join(f"only {spell(arm)}" for arm in arms) or "none"
    message = f"{', '.join(changed)} all differ. Single-change arms that the rules allow: {allowed}"
    result.findings.append(finding("not-attributable", message))
