"""Decide what a run will do, and refuse bad settings before anything is sent."""

from dataclasses import dataclass

from pydantic import BaseModel, JsonValue

from ..config.cases import Case
from ..config.fields import validate
from ..config.file import Config
from ..config.secrets import digest, without_secrets
from ..config.tier import Tier
from ..errors import UsageError, suggest
from ..evidence.codes import catalogue
from ..wire.client import tls_context
from ..wire.target import require_known
from ..wire.tiktokens import load_counter
from .check import Check
from .plugins import Plugins, load_plugins

# Waiving one of these would pass a check that saw no answer at all.
_UNWAIVABLE_AREAS = ("connection", "route", "replicas", "run")
_RECORDED_SETTINGS = {
    "needle_ctx",
    "needles",
    "tool_batch",
    "shared_prefix_tokens",
    "max_concurrency",
    "answer_tokens",
    "reasoning_tokens",
    "thinking_mode",
    "reasoning_effort",
    "temperature",
    "top_p",
    "waive",
}


@dataclass(frozen=True)
class Step:
    check: Check
    options: BaseModel | None
    asked_by_name: bool
    # A failed check is run again alone, to see whether load is the cause.
    repeatable: bool = True


@dataclass(frozen=True)
class Plan:
    config: Config
    tier: Tier
    steps: list[Step]
    broken_plugins: dict[str, str]

    @property
    def names(self) -> list[str]:
        return [step.check.name for step in self.steps]


def make_plan(config: Config, tier: Tier) -> Plan:
    plugins = load_plugins(config.sections.plugins)
    require_known(tier)
    tier.api_key()
    tls_context(tier)
    if tier.tokenizer:
        load_counter(tier.tokenizer)
    _check_waivers(config, tier, plugins)
    asked = list(tier.checks)
    tier.read_cases()
    # A name that we don't know may belong to the plugin that did not load, which is reported.
    for name in () if plugins.broken else [*asked, *tier.options]:
        if name not in plugins.checks and name != "all":
            raise UsageError(f"no check is named {name!r}; {suggest(name, plugins.checks)}")
    names = dict.fromkeys(
        each for name in asked for each in (plugins.checks if name == "all" else [name])
    )
    checks = [plugins.checks[name] for name in names if name in plugins.checks]
    steps = [Step(each, _options(config, tier, each), each.name in asked) for each in checks]
    if "route" in names and tier.route and config.sections.router:
        config.sections.router.api_key()
    return Plan(config, tier, steps, plugins.broken)


def demands_of(tier: Tier) -> dict[str, JsonValue]:
    """What the tier asks of a serve, for the evidence. What may hold a secret is a digest."""
    demands = tier.model_dump(mode="json", include=_RECORDED_SETTINGS)
    demands["settings"] = without_secrets(tier.settings)
    demands["latency"] = tier.latency.model_dump() if tier.latency.limits else None
    demands["extra_body"] = digest(tier.extra_body) if tier.extra_body else None
    demands["options"] = digest(tier.options) if tier.options else None
    cases = [_as_digested(case) for case in tier.read_cases()]
    demands["cases"] = digest(cases) if cases else None
    demands["api"] = None if tier.api == ("chat",) else ",".join(tier.api)
    # A header can choose the backend, the adapter or the tenant.
    headers = sorted((name.lower(), value) for name, value in tier.headers.items())
    demands["headers"] = digest(headers) if headers else None
    if tier.replicas_must_match:
        demands["replicas_must_match"] = [*sorted(tier.replicas_must_match)]
    return demands


def _as_digested(case: Case) -> dict[str, JsonValue]:
    """A key that a case does not use must not change the digest that older evidence holds."""
    unused = set() if case.expect.calls else {"calls"}
    return case.model_dump(mode="json", exclude={"expect": unused})


def _check_waivers(config: Config, tier: Tier, plugins: Plugins) -> None:
    place = f"{config.path}: tiers.{tier.name}.waive"
    for code in tier.waive:
        known = catalogue().get(code)
        if known is None and plugins.only_ours:
            raise UsageError(f"{place}: unknown code {code!r}; {suggest(code, catalogue())}")
        if known and known.area in _UNWAIVABLE_AREAS:
            raise UsageError(f"{place}: {code} can't be waived: it means that nothing was proven")


def _options(config: Config, tier: Tier, check: Check) -> BaseModel | None:
    table = tier.options.get(check.name, {})
    place = f"{config.path}: tiers.{tier.name}.options.{check.name}"
    fields = check.options.model_fields if check.options else {}
    known = [field.alias or name for name, field in fields.items()]
    for key in table.keys() - known:
        raise UsageError(f"{place}: unknown key {key!r}; {suggest(key, known)}")
    if check.options is None:
        return None
    return validate(check.options, table, lambda keys: ".".join([place, *keys]))
