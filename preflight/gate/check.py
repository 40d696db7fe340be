"""The definition of a check, and the decorator that declares one."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from ..config.tier import Tier
from ..wire.protocols import PROTOCOLS
from ..wire.protocols.base import CONVERSATION

CheckFunction = Callable[..., Awaitable[None]]
# The runner's own results go by these names, and `all` and `default` are sets of checks.
RESERVED_NAMES = ("all", "default", "opening", "survival")


@dataclass(frozen=True)
class Check:
    name: str
    function: CheckFunction
    exclusive: bool = False
    heavy: bool = False
    options: type[BaseModel] | None = None
    apis: tuple[str, ...] = (CONVERSATION,)
    long_prompts: bool = False
    validate: Callable[[Tier], object] | None = None

    def applies_to(self, api: str) -> bool:
        return not {api, PROTOCOLS[api].family, "any"}.isdisjoint(self.apis)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]


def check(
    name: str,
    *,
    exclusive: bool = False,
    heavy: bool = False,
    long_prompts: bool = False,
    apis: Sequence[str] = (CONVERSATION,),
    validate: Callable[[Tier], object] | None = None,
) -> Callable[[CheckFunction], Check]:
    """Declare `async def f(serve)` a check.

    A second parameter, annotated with a pydantic model, receives `[tiers.T.options.NAME]`.
    An `exclusive` check runs after the others, alone. A `heavy` check stresses the serve, so on
    one that has users it waits for `allow_busy`. Before a check with `long_prompts`, the serve's
    prefill is timed, to know how long to wait. A check is run once over each of the tier's APIs
    that is in `apis`, where "conversation" means those with turns and tools, and "any" means all.
    `validate(tier)` runs before anything is sent, and raises UsageError for a bad setting.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][\w-]*", name, re.ASCII):
        raise TypeError('write @check("a-name"), in lower-case letters, digits and hyphens')
    if name in RESERVED_NAMES:
        raise TypeError(f"a check can't be named {name!r}")
    known = {"any", *PROTOCOLS, *(protocol.family for protocol in PROTOCOLS.values())}
    if not apis or not known.issuperset(apis):
        raise TypeError(f"`apis` is a list of these: {', '.join(sorted(known))}")

    def declare(function: CheckFunction) -> Check:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"the check {name!r} must be an async function")
        options = _options_model(function)
        return Check(name, function, exclusive, heavy, options, tuple(apis), long_prompts, validate)

    return declare


def _options_model(function: CheckFunction) -> type[BaseModel] | None:
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 2:
        return None
    model = inspect.signature(function, eval_str=True).parameters[parameters[1].name].annotation
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise TypeError(f"annotate {parameters[1].name!r} with a pydantic model")
    return model
