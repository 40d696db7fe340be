"""The catalogue of finding codes: what each means, and its fix on each engine.

The TOML files beside this one are the only source of ours: findings, `preflight explain` and
the manual all read them. Plugins' codes follow them, and earlier codes are deeper causes.
"""

import re
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Literal, get_args

from ..document import Finding

Effect = Literal["fails", "inconclusive", "warns"]
Owner = Literal["engine", "config", "router", "model"]

AREAS = {
    "connection": "Reaching the serve",
    "retrieval": "Embeddings and rerank",
    "prompt": "Templates and context",
    "agents": "Agents and their sessions",
    "text": "The text of a reply",
    "apis": "Messages, Responses and Completions",
    "tools": "Tool calls",
    "protocol": "Streams, limits and clients",
    "images": "Images",
    "answers": "Wrong answers",
    "route": "Routes",
    "replicas": "Replicas",
    "evals": "Drift and graded suites",
    "audit": "Logged traffic",
    "latency": "Latency and canaries",
    "capacity": "Pools and capacity",
    "soak": "Soaks",
    "run": "The run itself",
    "nightly": "Nightly runs",
    "watch": "Watching",
    "verify": "Verifying evidence",
    "promote": "Promotion and rollback",
    "gpu": "The GPU ledger",
}


GIVEN = {
    "key": "a key was sent",
    "ca_bundle": "ca_bundle is set",
    "timeout": "timeout is set",
    "max_concurrency": "max_concurrency is set",
    "wait": "--wait ran out",
    "watch": "a watcher saw it",
    "reasoning": "other replies had their reasoning parsed",
    "answers": "other replies had both reasoning and an answer",
    "thinking_off": "the tier turns thinking off, and the parser works with it on",
    "calls": "other replies had their calls parsed",
}


@dataclass(frozen=True)
class Code:
    """A finding code: what it means, what it does to the verdict, and how to fix it."""

    name: str
    meaning: str
    fix: str
    effect: Effect = "fails"
    # Its section of docs/reference/codes.md, by its key in AREAS.
    area: str | None = None
    # The fix on one engine, by the engine's name.
    engines: dict[str, str] = field(default_factory=dict)
    # The fix where what the usual one asks for is there already, by its key in GIVEN.
    given: dict[str, str] = field(default_factory=dict)
    # A code that `explains` a group is reported as the cause of that group's `symptom` codes:
    # in the checks that found it; in all, where it is a fault that reaches `everywhere`; or only
    # in the replies that show it, where it is a fault of `one_reply`.
    explains: list[str] = field(default_factory=list)
    symptom: str | None = None
    everywhere: bool = False
    one_reply: bool = False
    # The fix is only the likeliest of many causes. The gate then looks for a feature of the
    # request that triggers the fault, and names that instead.
    fix_is_a_guess: bool = False
    # Where the fix usually lies. "config" covers launch flags, the template and the tier.
    owner: Owner = "engine"
    # Another owner on one engine, by the engine's name.
    owner_on: dict[str, Owner] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", self.name):
            raise ValueError(f"name {self.name!r} in lower-case letters, digits and hyphens")
        # A misspelt "fails" would only warn.
        self._require("effect", self.effect, get_args(Effect))
        for owner in (self.owner, *self.owner_on.values()):
            self._require("owner", owner, get_args(Owner))
        if self.area is not None:
            self._require("area", self.area, AREAS)
        for key in self.given:
            self._require("given", key, GIVEN)

    def _require(self, key: str, value: str, allowed: Collection[str]) -> None:
        if value not in allowed:
            raise ValueError(f"{self.name}: {key} is {value!r}, and none of {', '.join(allowed)}")


_plugin_codes: dict[str, Code] = {}


def catalogue() -> dict[str, Code]:
    return built_in_codes() | _plugin_codes


def set_plugin_codes(codes: Iterable[Code]) -> None:
    """These take the place of those that were set before."""
    _plugin_codes.clear()
    _plugin_codes.update({code.name: code for code in codes})


@cache
def built_in_codes() -> dict[str, Code]:
    return {
        name: Code(name=name, area=area, **entry)
        for area in AREAS
        for name, entry in tomllib.loads(
            files(__package__).joinpath(f"{area}.toml").read_text("utf-8")
        ).items()
    }


def finding(
    code: str,
    message: str,
    *,
    engine: str | None = None,
    effect: Effect | None = None,
    fix: str | None = None,
) -> Finding:
    """A finding with the catalogue's effect and fix. A code that it lacks fails by default."""
    if known := catalogue().get(code):
        effect = effect or known.effect
        fix = fix or known.engines.get(engine or "", known.fix)
    return Finding(
        code=code,
        severity="error" if effect in (None, "fails") else "warning",
        inconclusive=effect == "inconclusive",
        message=message,
        fix=fix or "Read the request and the reply in the evidence.",
    )


def set_trigger(found: Finding, trigger: str, fix: str | None = None) -> None:
    """Name the features without which the fault does not show, in place of a guess at its cause."""
    found.trigger, found.message = trigger, f"only with {trigger}: {found.message}"
    known = catalogue().get(found.code)
    # The fixes for a broken connection are about streams already.
    if known and known.fix_is_a_guess and (trigger, known.area) != ("a stream", "connection"):
        found.fix = fix or (
            f"The same request works otherwise, so the fault lies in requests with {trigger}."
            " Upgrade the engine, and check how its template, parsers and grammar backend handle"
            " that case. Until then, have clients avoid it."
        )


def advise(findings: Iterable[Finding], given: Collection[str]) -> None:
    """Replace each of the catalogue's fixes that asks for something that is `given`."""
    for each in findings:
        known = catalogue().get(each.code)
        if known and each.fix in (known.fix, *known.engines.values()):
            each.fix = next((fix for key, fix in known.given.items() if key in given), each.fix)


def depth_of(found: Finding) -> tuple[int, int]:
    """A sort key: failures first, and among them the deepest cause."""
    order = list(catalogue())
    position = order.index(found.code) if found.code in order else len(order)
    return ["fail", "inconclusive", "pass"].index(found.verdict), position
