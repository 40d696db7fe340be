"""The results of eval and compare."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, JsonValue, field_validator

from .document import Stored, Verdict, worst
from .latency import Measurement, ServeMeasurement
from .run import Identity

Logprob = Annotated[float, Field(ge=-100, le=0.1)]
SuiteKind = Literal["drift", "generated", "cases", "log", "harness"]


class MayHoldPrompts(Stored):
    prompts_hidden: bool = Field(False, description="The user's rows are cited, without text.")


class Position(Stored):
    """One token of an answer, and the tokens that the model would have taken in its place."""

    token: str = Field(description="Empty for a part of a character.")
    top: dict[str, Logprob] = Field(description="Empty where they were implausible.")
    greedy: bool = Field(True, description="The token is the likeliest one.")


class Ending(Stored):
    """What followed the thought, when a drift prompt was asked again with room to think."""

    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    faults: tuple[str, ...] = Field((), description="The codes that the rules found.")


class Answer(Stored):
    text: str = ""
    reasoning: str = Field("", description="Kept for drift only.")
    calls: tuple[tuple[str, str], ...] = Field((), description="Each a name and its arguments.")
    finish_reason: str | None = None
    error: str | None = Field(None, description="The finding code of a request that failed.")
    refused: bool = Field(False, description="The error is the serve's no to this request.")
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    correct: bool | None = Field(None, description="Null where nothing is expected.")
    streamed: bool = False
    faults: dict[str, str] | None = Field(
        None,
        description="What the rules found, by code. A user's row has no messages. "
        "Null in a file from before answers were held to the rules.",
    )
    positions: tuple[Position, ...] = ()
    ending: Ending | None = None
    vector: str = Field("", description="Of embeddings: little-endian float32, in base64.")
    score: float | None = Field(None, description="Of rerank.")


class Opening(Stored):
    """What many samples begin with, kept once."""

    text: str = Field("", description="It goes before the text of the first turn.")
    tools: list[dict[str, Any]] | None = None


class EvalSample(Stored):
    """A request, what is expected of it, and each answer that it got."""

    suite: str
    id: str
    stratum: str = ""
    opening: str | None = Field(None, description="A key of `openings`.")
    request: dict[str, Any] = Field(description="In chat's fields, without the tier's own.")
    answer_tokens: int | None = Field(None, description="Room to think comes on top of it.")
    expect: dict[str, Any] | None = Field(None, description="A case's `expect`, or `no_call`.")
    expected: str = ""
    repeats: int = Field(1, ge=1, le=1000)
    pooled: bool = Field(False, description="Its turn is a text to embed or to rank.")
    answers: list[Answer] = Field(default_factory=list)

    @field_validator("request")
    @classmethod
    def _has_turns(cls, request: dict[str, Any]) -> dict[str, Any]:
        turns = request.get("messages")
        if not (turns and type(turns) is list and {*map(type, turns)} == {dict}):
            raise ValueError("it has no messages")
        return request

    @property
    def is_answered(self) -> bool:
        return len(self.answers) >= self.repeats


class SuiteResult(Stored):
    name: str
    kind: SuiteKind
    level: int | None = Field(None, description="The difficulty of a generated suite.")
    epochs: int = Field(1, ge=1, description="How many of its samples each question is.")
    samples: int = 0
    answered: int = 0
    errors: int = 0
    accuracy: float | None = None
    noise: float | None = Field(None, description="Its drift against itself.")


class Eval(ServeMeasurement, MayHoldPrompts):
    """What one serve answered. It needs no other file."""

    kind: Literal["eval"] = "eval"
    settings: dict[str, JsonValue] = Field({}, description="The tier's launch settings.")
    manner: dict[str, JsonValue] = Field({}, description="What the tier adds to each request.")
    began_at: AwareDatetime | None = Field(None, description="Of the run that it resumes.")
    asked_for: dict[str, int] = Field({}, description="How many samples, by suite.")
    suites: list[SuiteResult] = []
    openings: dict[str, Opening] = {}
    samples: list[EvalSample] = []
    renewed_at: AwareDatetime | None = Field(
        None, description="When a night added the user's files to this reference."
    )

    def drop_suites(self, names: Collection[str]) -> None:
        self.suites = [suite for suite in self.suites if suite.name not in names]
        self.samples = [sample for sample in self.samples if sample.suite not in names]
        self.drop_unused_openings()

    def drop_unused_openings(self) -> None:
        used = {sample.opening for sample in self.samples}
        self.openings = {key: opening for key, opening in self.openings.items() if key in used}


class Stratum(Stored):
    name: str
    prompts: int
    value: float
    low: float
    high: float
    noise: float
    moved: bool


class Drift(Stored):
    """With `logprobs`, mean KL divergence a token. With `text`, the share of tokens that split.

    With `vectors`, the mean cosine distance. With `scores`, their mean difference.
    """

    changed: bool | None = None
    method: Literal["logprobs", "text", "vectors", "scores"] | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    noise: float | None = Field(None, description="The control against itself.")
    limit: float | None = Field(None, description="Above it, drift is a change.")
    margin: Literal["near", "far"] | None = Field(
        None, description="Near the limit, as between GPU types; or over three times it."
    )
    prompts: int = 0
    strata: list[Stratum] = []
    hints: list[str] = Field([], description="What the change suggests, or why it is not known.")

    @property
    def detail(self) -> str:
        figures = []
        if None not in (self.value, self.low, self.high, self.noise, self.limit):
            figures.append(
                f"drift {self.value:.4f} ({self.low:.4f} to {self.high:.4f}) on {self.prompts} "
                f"prompts, with noise {self.noise:.4f} and a limit of {self.limit:.4f}"
            )
        return "; ".join([*figures, *self.hints])


class Flip(Stored):
    """A sample on which the two sides differ, in excerpts."""

    id: str
    lost: bool = Field(description="False for one that the candidate gained.")
    asked: str
    expected: str
    control: str
    candidate: str


class SuiteComparison(Stored):
    name: str
    kind: SuiteKind
    level: int | None = None
    replica: str | None = Field(None, description="Set in a night of a tier with replicas.")
    samples: int
    control: float = Field(description="Accuracy; for a log, the share with no fault of its own.")
    candidate: float
    drop: float
    low: float
    high: float
    lost: int
    gained: int
    control_errors: int = 0
    candidate_errors: int = 0
    verdict: Verdict
    more_samples: int | None = Field(None, description="About how many would settle it.")
    outcomes: dict[str, tuple[int, int]] = Field(
        {}, description="For a log, how often the control and the candidate had each."
    )
    drift: Drift | None = Field(None, description="On a log's own prompts.")
    flips: list[Flip] = Field([], description="The first 50 lost, and the first 50 gained.")


class Side(Stored):
    source: str
    tier: str | None = None
    base_url: str | None = None
    model: str | None = None
    serve: Identity | None = None
    settings: dict[str, JsonValue] | None = None
    manner: dict[str, JsonValue] | None = None
    measured_at: AwareDatetime | None = None
    simulated: bool = False
    requests: int = Field(0, description="Those that this comparison sent it.")


class Comparison(Measurement, MayHoldPrompts):
    """Whether a candidate's answers changed from a control's, and whether they are worse."""

    kind: Literal["compare"] = "compare"
    control: Side
    candidate: Side
    seed: int | None = None
    max_drop: float
    expect: Literal["same"] | None = None
    changed: bool | None = Field(None, description="Null where it is not known, or not asked.")
    drift: Drift | None = None
    suites: list[SuiteComparison] = []

    @property
    def graded(self) -> Verdict | None:
        """Return the verdict of the graded suites, which does not depend on drift."""
        return worst(suite.verdict for suite in self.suites) if self.suites else None
