"""Decide what a run will do, and refuse bad settings before anything is sent."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, JsonValue

from ..config.cases import Case
from ..config.fields import validate
from ..config.file import Config
from ..config.model_files import require_tokenizers
from ..config.secrets import digest, without_secrets
from ..config.tier import Tier
from ..config.urls import same_serve
from ..config.waivers import as_recorded
from ..errors import UsageError, suggest
from ..send.connect import require_known
from ..send.pacing import GENTLE
from ..wire.client import tls_context
from ..wire.protocols import PROTOCOLS
from ..wire.tiktokens import load_counter
from .check import Check
from .plugins import load_plugins
from .waivers import require_valid

HARDER_WHEN_LARGER = ("needle_ctx", "needles", "tool_batch", "shared_prefix_tokens")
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
}


@dataclass(frozen=True)
class PlannedCheck:
    check: Check
    options: BaseModel | None
    asked_by_name: bool
    # A failed check is run again alone, to see whether load is the cause.
    repeatable: bool = True
    api: str = "chat"
    # The tier runs this check over other APIs too, so its name must include the API.
    is_one_of_several: bool = False

    @property
    def name(self) -> str:
        is_plain = self.api == "chat" or not self.is_one_of_several
        return self.check.name if is_plain else f"{self.check.name}@{self.api}"


@dataclass(frozen=True)
class Plan:
    config: Config
    tier: Tier
    steps: list[PlannedCheck]
    broken_plugins: dict[str, str]
    known_checks: dict[str, Check]
    is_a_night: bool = False

    @property
    def names(self) -> list[str]:
        return [step.name for step in self.steps]

    @property
    def most_when_busy(self) -> int:
        """Allow a manual gate its batch of tool calls, since it may decide a promotion."""
        has_batch = any(step.check.name == "tools" for step in self.steps)
        return self.tier.tool_batch if has_batch and not self.is_a_night else GENTLE

    @property
    def other_checks(self) -> list[str]:
        """Return the checks that apply to the tier's APIs but are not in this plan."""
        return list(dict.fromkeys(name for name, _ in self._missing(["all"], self.tier)))

    @property
    def is_partial(self) -> bool:
        """Return whether this plan asks less than the tier's own gate, or asks another serve."""
        tier, usual = self.tier, self._as_configured()
        is_easier = any(getattr(tier, key) < getattr(usual, key) for key in HARDER_WHEN_LARGER)
        is_elsewhere = not same_serve(tier.base_url, usual.base_url)
        return is_easier or is_elsewhere or bool(self._missing(usual.checks, usual))

    @property
    def has_every_check(self) -> bool:
        """Return whether the plan has all of the tier's checks, including the nightly ones."""
        usual = self._as_configured()
        at_night = [name for name in usual.nightly_checks or () if name != "latency"]
        return not (self.is_partial or self._missing(at_night, usual))

    def _as_configured(self) -> Tier:
        if self.tier.name in self.config.sections.tiers:
            return self.config.tier(self.tier.name)
        return self.tier.model_copy(update={"checks": ("default",)})

    def _missing(self, names: Sequence[str], tier: Tier) -> list[tuple[str, str]]:
        planned = {(step.check.name, step.api) for step in self.steps}
        return [pair for pair in _selected(names, tier, self.known_checks) if pair not in planned]


def make_plan(config: Config, tier: Tier) -> Plan:
    plugins = load_plugins(config.sections.plugins)
    require_known(tier)
    tier.api_key()
    tls_context(tier)
    if tier.tokenizer:
        load_counter(tier.tokenizer)
    place = f"{config.path}: tiers.{tier.name}.waive"
    require_valid(tier, place, None if plugins.broken else plugins.checks, plugins.only_ours)
    tier.read_cases()
    if files := tier.read_model_files():
        files.read_tokenizer()
    asked = [name.removeprefix("-").partition("@")[0] for name in tier.checks]
    # A name that we don't know may belong to the plugin that did not load, which is reported.
    for name in () if plugins.broken else [*asked, *tier.options]:
        if name not in plugins.checks and name not in ("all", "default"):
            raise UsageError(f"no check is named {name!r}; {suggest(name, plugins.checks)}")
    if tier.api_is_a_guess:
        tier = _over_apis_of(tier, plugins.checks)
    steps = _steps(config, tier, plugins.checks)
    if tier.model_files and any(step.check.name == "template" for step in steps):
        require_tokenizers()
    if any(step.check.name == "route" for step in steps) and tier.route and config.sections.router:
        config.sections.router.api_key()
    return Plan(config, tier, steps, plugins.broken, plugins.checks)


def _over_apis_of(tier: Tier, checks: dict[str, Check]) -> Tier:
    """If no API is named, use the APIs of the checks that were asked for."""
    needed = {
        only or (next(filter(checks[name].applies_to, PROTOCOLS)) if name in checks else "chat")
        for name, _, only in (asked.partition("@") for asked in tier.checks)
        if not name.startswith("-")
    }
    apis = [api for api in PROTOCOLS if api in needed]
    return tier if apis in ([], ["chat"]) else tier.over(*apis)


def _steps(config: Config, tier: Tier, checks: dict[str, Check]) -> list[PlannedCheck]:
    for asked in tier.checks:
        _require_applicable(asked, tier, checks)
    by_name = _selected(tier.checks, tier, checks)
    if not by_name and any(asked.startswith("-") for asked in tier.checks):
        raise UsageError("`checks` excludes every check; name some first, as in default,-needle")
    return [
        PlannedCheck(
            checks[name],
            _options(config, tier, checks[name]),
            asked_by_name,
            api=api,
            is_one_of_several=sum(map(checks[name].applies_to, tier.api)) > 1,
        )
        for wanted in tier.api
        for (name, api), asked_by_name in by_name.items()
        if api == wanted
    ]


def _selected(
    names: Sequence[str], tier: Tier, checks: dict[str, Check]
) -> dict[tuple[str, str], bool]:
    """Map each selected pair of a check and an API to whether it was asked for by name.

    An entry such as `-needle` excludes that check, wherever it stands in the list.
    """
    excluded = {
        pair for name in names if name[:1] == "-" for pair in _pairs(name[1:], tier, checks)
    }
    by_name: dict[tuple[str, str], bool] = {}
    for name in names:
        for pair in _pairs(name, tier, checks):
            if pair not in excluded:
                by_name[pair] = by_name.get(pair, False) or name != "all"
    return by_name


def _pairs(asked: str, tier: Tier, checks: dict[str, Check]) -> list[tuple[str, str]]:
    """Return the pairs of a check and an API that one entry of `checks` stands for."""
    name, _, only = asked.partition("@")
    return [
        (check, api)
        for api in tier.api
        for check in {"all": checks, "default": PROTOCOLS[api].default_checks}.get(name, [name])
        if only in ("", api) and check in checks and checks[check].applies_to(api)
    ]


def _require_applicable(asked: str, tier: Tier, checks: dict[str, Check]) -> None:
    """Refuse an entry of `checks` that applies to none of the tier's APIs."""
    (name, _, only), pairs = asked.partition("@"), _pairs(asked, tier, checks)
    if only and only not in tier.api:
        raise UsageError(f"{asked}: the tier's `api` is {', '.join(tier.api)}, and not {only!r}")
    if name in checks and not pairs:
        its_own = ", ".join(filter(checks[name].applies_to, PROTOCOLS))
        has = only or ", ".join(tier.api)
        raise UsageError(f"the check {name} is for {its_own}, and `api` is {has}")


def demands_of(tier: Tier) -> dict[str, JsonValue]:
    """Return the tier's demands for the evidence, with digests in place of possible secrets."""
    demands = tier.model_dump(mode="json", include=_RECORDED_SETTINGS)
    if not tier.generates and "needle_ctx" not in tier.model_fields_set:
        demands["needle_ctx"] = None
    demands["waive"] = as_recorded(tier.waivers)
    demands["settings"] = without_secrets(tier.settings)
    demands["latency"] = tier.latency.model_dump() if tier.latency.limits else None
    demands["extra_body"] = digest(tier.extra_body) if tier.extra_body else None
    demands["options"] = digest(tier.options) if tier.options else None
    cases = [_as_digested(case) for case in tier.read_cases()]
    if cases and tier.cases_pass_rate < 1:
        cases.append({"pass_rate": tier.cases_pass_rate})
    demands["cases"] = digest(cases) if cases else None
    demands["api"] = None if tier.api == ("chat",) else ",".join(tier.api)
    # A header can choose the backend, the adapter or the tenant.
    headers = sorted((name.lower(), value) for name, value in tier.headers.items())
    demands["headers"] = digest(headers) if headers else None
    if files := tier.read_model_files():
        demands["model_files"] = files.digest()
    if tier.replicas_must_match:
        demands["replicas_must_match"] = [*sorted(tier.replicas_must_match)]
    return demands


def _as_digested(case: Case) -> dict[str, JsonValue]:
    """A key that a case does not use must not change the digest that older evidence holds."""
    unused = set() if case.expect.calls else {"calls"}
    return case.model_dump(mode="json", exclude={"expect": unused})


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
