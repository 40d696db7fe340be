"""What a tier's own config says against promoting it."""

from collections.abc import Iterator

from ..config.deployment import spell
from ..config.file import Config
from ..config.tier import Tier
from ..evidence.codes import finding
from ..evidence.document import Finding


def objections_to(tier: Tier, config: Config) -> Iterator[Finding]:
    if tier.experiment:
        yield finding("tier-is-experiment", f"{tier.name} has experiment = true")
    for rule in config.sections.rules:
        if rule.is_broken_by(tier.settings):
            demand = f"{spell(rule.when)} requires {spell(rule.requires)}"
            yield finding("rule-broken", ": ".join(filter(None, [demand, rule.reason])))
