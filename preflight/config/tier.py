"""One tier: a serve, and what it must prove. Its keys are one flat table, made of parts."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from .cases import Case, read_cases
from .endpoint import Endpoint
from .evals import EvalTerms
from .fields import (
    BaseUrl,
    ConfigPath,
    Count,
    Names,
    Scalar,
    Seconds,
    Settings,
    Size,
    Tokenizer,
)
from .latency import MAX_ERROR_RATE, MAX_ERROR_RISE, Latency, Load
from .replicas import Replication
from .waivers import Waiver, WaiveTable, waivers_in

BARE_TIER = "adhoc"
MOST_NEEDLES = 12
# Less room than this would hold the question and little else.
_SMALLEST_PROMPT = 256

ThinkingMode = Literal["default", "enabled", "disabled"]


def _each_once(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


class Connection(Endpoint):
    """Where the serve is, what it speaks, and how much of it may be asked."""

    model: str | None = Field(None, min_length=1)
    engine: str | None = Field(None, min_length=1)
    api: Annotated[Names, AfterValidator(_each_once)] = ("chat",)
    tokenizer: Tokenizer | None = None
    timeout: Seconds | None = None
    max_concurrency: Size | None = None
    allow_busy: bool = False


class Generation(Settings):
    """How its model is asked to answer."""

    answer_tokens: Annotated[Size, Field(ge=16)] = 256
    reasoning_tokens: Count = 4096
    thinking_mode: ThinkingMode = "default"
    reasoning_effort: str | None = Field(None, pattern=r"^[a-z]+$")
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)


class Requirements(Settings):
    """What it must prove to pass the gate."""

    checks: Names = ("default",)
    nightly_checks: Names | None = None
    needle_ctx: Annotated[Size, Field(le=16 * 1024 * 1024)] = 32768
    needles: Annotated[Size, Field(le=MOST_NEEDLES)] = 3
    tool_batch: Annotated[Size, Field(le=1024)] = 20
    shared_prefix_tokens: Annotated[Count, Field(le=1024 * 1024)] = 5000
    cases: ConfigPath | None = None
    cases_pass_rate: float = Field(1, gt=0, le=1)
    latency: Latency = Field(default_factory=Latency)
    options: dict[str, dict[str, JsonValue]] = Field({}, repr=False)
    waive: WaiveTable = {}

    @property
    def waivers(self) -> list[Waiver]:
        return waivers_in(self.waive)

    @property
    def implied_checks(self) -> tuple[str, ...]:
        """Cases and limits that a tier has written down are checked without being listed."""
        written = {"cases": self.cases, "latency": self.latency.limits}
        return tuple(check for check, given in written.items() if given)

    def read_cases(self) -> list[Case]:
        return read_cases(self.cases) if self.cases else []


class CanaryTerms(Settings):
    """How it must compare with the serve that it replaces."""

    max_ratio: float = Field(1.25, gt=1)
    max_error_rise: float = Field(MAX_ERROR_RISE, ge=0, lt=1)
    max_error_rate: float = Field(MAX_ERROR_RATE, ge=0, lt=1)
    require_canary: bool = False
    canary_max_age: Seconds = 86400


class Placement(Settings):
    """Its place behind the router and on the GPUs."""

    route: str | None = None
    address_from_router: BaseUrl | None = None
    experiment: bool = False
    gpu: Names = ()
    vram_mib: Size | None = None
    settings: dict[str, Scalar] = {}


class Tier(Replication, Placement, EvalTerms, CanaryTerms, Requirements, Generation, Connection):
    """A `[tiers.NAME]` table, with `[defaults]` under it and flags over it."""

    # The length stays out of the pattern, where a counted \w would be slow to compile.
    name: str = Field(BARE_TIER, pattern=r"^[A-Za-z0-9][\w.-]*$", max_length=100)
    deadline: Seconds = 3600
    seed: int | None = Field(None, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.generates and self.needle_ctx < self.answer_tokens + _SMALLEST_PROMPT:
            raise ValueError(
                f"needle_ctx must be at least {self.answer_tokens + _SMALLEST_PROMPT}: "
                f"answer_tokens and {_SMALLEST_PROMPT} for the prompt"
            )
        if self.thinking_mode == "disabled" and self.reasoning_effort not in (None, "none"):
            raise ValueError("reasoning_effort can't be set while thinking_mode is 'disabled'")
        if bool(self.gpu) != bool(self.vram_mib):
            raise ValueError("gpu and vram_mib go together")
        return self

    @property
    def waived_codes(self) -> set[str]:
        """Return the codes that are waived on this serve today, in any check."""
        return {w.code for w in self.waivers if w.is_for_serve(self.base_url) and not w.has_expired}

    @property
    def addresses(self) -> list[str]:
        """Where a router may reach this serve. In a container, our own URL means another host."""
        return [self.address_from_router or self.base_url]

    @property
    def window_is_a_guess(self) -> bool:
        """True for a bare --base-url run with no --needle-ctx: nobody promised this window."""
        return not {"name", "needle_ctx"} & self.model_fields_set

    @property
    def generates(self) -> bool:
        """False for embeddings and rerank alone, whose default window is the serve's own."""
        return not {"embeddings", "rerank"}.issuperset(self.api)

    @property
    def keeps_reference(self) -> bool:
        """Whether its baseline keeps answers, to measure drift by."""
        return bool(self.suites) or not self.generates

    @property
    def api_is_a_guess(self) -> bool:
        """True for a bare --base-url run with no --api: the serve may speak another."""
        return not {"name", "api"} & self.model_fields_set

    def over(self, *apis: str) -> Self:
        """The same requirements, by these APIs."""
        return self.model_copy(update={"api": apis})

    @property
    def load(self) -> Load:
        """The tier's benchmark without its limits."""
        table = self.latency.model_dump(include=set(Load.model_fields))
        if self.max_concurrency and "concurrency" not in self.latency.model_fields_set:
            table["concurrency"] = min(table["concurrency"], self.max_concurrency)
        return Load(**table)

    def at(self, endpoint: Endpoint) -> Self:
        """The same requirements, of a serve that is reached another way."""
        reach = {key: getattr(endpoint, key) for key in Endpoint.model_fields}
        return self.model_copy(update=reach | {"extra_body": self.extra_body | endpoint.extra_body})
