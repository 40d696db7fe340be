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
from .model_files import ModelFiles, read_model_files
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
    """By default, the only model that the serve lists."""
    engine: str | None = Field(None, min_length=1)
    """`vllm`, `sglang`, `llama.cpp`, `ollama`, `infinity`, `tei` or a plugin's, if undetected."""
    api: Annotated[Names, AfterValidator(_each_once)] = ("chat",)
    """One API or a list. Checks run over each, and loads use the first."""
    tokenizer: Tokenizer | None = None
    """For a serve that counts no tokens: a `.tiktoken` file, or an encoding to download."""
    timeout: Seconds | None = None
    """A fixed limit for each request. Without it, a working serve is waited for."""
    max_concurrency: Size | None = None
    """The most requests in flight, unless a load sets its own."""
    allow_busy: bool = False
    """Send the full load even to a serve that has users."""


class Generation(Settings):
    """How its model is asked to answer."""

    answer_tokens: Annotated[Size, Field(ge=16)] = 256
    """The token budget of an answer."""
    reasoning_tokens: Count = 4096
    """The further budget for reasoning."""
    thinking_mode: ThinkingMode = "default"
    """`enabled` or `disabled` sends the engine's switch."""
    reasoning_effort: str | None = Field(None, pattern=r"^[a-z]+$")
    """Such as `low` or `high`."""
    temperature: float | None = Field(None, ge=0, le=2)
    """By default 0, or 0.6 while a model thinks."""
    top_p: float | None = Field(None, gt=0, le=1)
    """By default unset, or 0.95 while a model thinks."""


class Requirements(Settings):
    """What it must prove to pass the gate."""

    checks: Names = ("default",)
    """Names, `default`, `all`, or `-NAME` to exclude one."""
    nightly_checks: Names | None = None
    """By default `checks`, `route`, `drift` and `latency` (the night's benchmark)."""
    needle_ctx: Annotated[Size, Field(le=16 * 1024 * 1024)] = 32768
    """The context window to prove, including the answer."""
    needles: Annotated[Size, Field(le=MOST_NEEDLES)] = 3
    """How many numbers to hide in the long prompt."""
    tool_batch: Annotated[Size, Field(le=1024)] = 20
    """How many tool requests to send at once."""
    shared_prefix_tokens: Annotated[Count, Field(le=1024 * 1024)] = 5000
    """The prefix that those requests share. The default shrinks to fit the window."""
    cases: ConfigPath | None = None
    """A file of your own requests. It adds the check `cases`."""
    cases_pass_rate: float = Field(1, gt=0, le=1)
    """The share of cases that must hold. Within it, a wrong answer only warns."""
    model_files: ConfigPath | None = None
    """A folder with the model's template and tokenizer. It adds the check `template`."""
    latency: Latency = Field(default_factory=Latency)
    """The load and its limits. A limit adds the check `latency`."""
    options: dict[str, dict[str, JsonValue]] = Field({}, repr=False)
    """A check's own options, as `options.CHECK.KEY`."""
    waive: WaiveTable = {}
    """Known faults to accept, as `waive.CODE = REASON`."""

    @property
    def waivers(self) -> list[Waiver]:
        return waivers_in(self.waive)

    @property
    def implied_checks(self) -> tuple[str, ...]:
        """Cases, limits and files that a tier has written down are checked without being listed."""
        written = {
            "cases": self.cases,
            "latency": self.latency.limits,
            "template": self.model_files,
        }
        return tuple(check for check, given in written.items() if given)

    def read_cases(self) -> list[Case]:
        return read_cases(self.cases) if self.cases else []

    def read_model_files(self) -> ModelFiles | None:
        return read_model_files(self.model_files) if self.model_files else None


class CanaryTerms(Settings):
    """How it must compare with the serve that it replaces."""

    max_ratio: float = Field(1.25, gt=1)
    """The slow-down that a canary or a night may show."""
    max_error_rise: float = Field(MAX_ERROR_RISE, ge=0, lt=1)
    """The rise in the share of failed requests that a canary may show."""
    max_error_rate: float = Field(MAX_ERROR_RATE, ge=0, lt=1)
    """The share of failed requests that either arm of a canary may have."""
    require_canary: bool = False
    """Make `promote` require a passing canary."""
    canary_max_age: Seconds = 86400
    """How old that canary's traffic may be."""


class Placement(Settings):
    """Its place behind the router and on the GPUs."""

    route: str | None = None
    """The model name that clients send to the router."""
    address_from_router: BaseUrl | None = None
    """Where the router reaches this serve, if that is not `base_url`."""
    experiment: bool = False
    """Refuse to promote this tier."""
    gpu: Names = ()
    """The GPU or GPUs that it runs on."""
    vram_mib: Size | None = None
    """The memory that it takes on each."""
    settings: dict[str, Scalar] = {}
    """The engine's launch settings, for `[[rules]]`, canaries and drift."""


class Tier(Replication, Placement, EvalTerms, CanaryTerms, Requirements, Generation, Connection):
    """A `[tiers.NAME]` table, with `[defaults]` under it and flags over it."""

    # The length stays out of the pattern, where a counted \w would be slow to compile.
    name: str = Field(BARE_TIER, pattern=r"^[A-Za-z0-9][\w.-]*$", max_length=100)
    deadline: Seconds = 3600
    """The time limit of a run."""
    seed: int | None = Field(None, ge=0, lt=2**63)
    """By default, each run has a new seed."""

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
