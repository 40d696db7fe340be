"""soak.json, and the rows of the trace beside it."""

from typing import Literal

from pydantic import Field, JsonValue

from .document import Stored
from .latency import ServeMeasurement
from .run import Observation

TRACE_FILE = "trace.jsonl"
Task = Literal["recall", "prose", "count", "ramble"]
_MOST_TOKENS = 2**20


class Step(Stored):
    """One request of a trace. With the seed, it decides the request's text."""

    id: int
    conversation: int
    turn: int = Field(0, ge=0, le=4)
    tokens: int = Field(0, ge=0, le=_MOST_TOKENS, description="Of its own first message.")
    family: int | None = Field(None, description="Conversations of a family share a prefix.")
    shared_tokens: int = Field(0, ge=0, le=_MOST_TOKENS)
    exact: bool = Field(False, description="Its lengths are exact, to meet the edge of a block.")
    new_tokens: int = Field(0, description="About how many the serve has not seen before.")
    task: Task = "recall"
    answer_tokens: int = Field(48, ge=1, le=_MOST_TOKENS)
    adapter: str | None = None
    stream: bool = True
    logprobs: bool = False
    width: int = Field(1, ge=1, le=1024, description="It waits until fewer are in flight.")
    pause_s: float = Field(0, ge=0, le=60, description="It is sent this long after that.")
    after: int | None = Field(None, description="The id of a step that must end first.")
    cancel_at_token: int | None = None
    cancel_in_prefill: float | None = Field(
        None, ge=0, le=1, description="It is cancelled after this share of its prefill's time."
    )
    conditions: list[str] = Field([], description="As planned; in a stored row, as observed.")
    start_s: float | None = Field(None, description="Seconds from the start of the soak.")
    end_s: float | None = None
    outcome: str | None = Field(None, description="ok, cancelled, or what was wrong with it.")


class Sizing(Stored):
    """What the trace was sized from. Lengths are in tokens."""

    pool_tokens: int | None = None
    block_tokens: int | None = None
    longest_prompt: int = 256
    longest_answer: int = 256
    width: int = Field(8, ge=1, le=1024, description="The most short requests at once.")
    adapters: list[str] = []
    characters_a_token: float = Field(4.5, gt=0, le=20)
    prompt_tokens_a_second: float = Field(1000, gt=0)
    header_tokens: int | None = Field(None, description="The template's, before a system message.")
    fixed_tokens: int = Field(0, description="Those of an exact prompt that are not padding.")


class Share(Stored):
    faults: int
    replies: int

    def __str__(self) -> str:
        return f"{self.faults:,} of {self.replies:,}"


class Fault(Stored):
    """One kind of wrong reply that the serve is blamed for, and what it goes with."""

    code: str
    symptom: str = Field(description="The outcome that its rows have in the trace.")
    rate: Share
    conditions: list[str] = []
    with_conditions: Share | None = None
    otherwise: Share | None = None
    alone: Share = Field(description="The same requests, sent again alone and uncached.")


class Soak(ServeMeasurement):
    """What a serve did under churn."""

    kind: Literal["soak"] = "soak"
    tier_settings: dict[str, JsonValue] = Field({}, description="How requests were written.")
    duration_s: float = Field(description="As asked for.")
    seconds: float = 0
    sizing: Sizing | None = None
    replies: int = Field(0, description="Those that were graded under load.")
    cancels: int = 0
    fault_rate_under: float | None = Field(None, description="At 95%, where no fault was found.")
    model_slips: int = Field(0, description="Wrong replies that the serve is not blamed for.")
    longest_prompt: int = 0
    longest_answer: int = 0
    new_tokens: int = Field(0, description="About how much fresh text was sent.")
    evictions: int | None = Field(
        None, description="Returns whose prefix had left the cache; null if the serve does not say."
    )
    preemptions: int | None = None
    scored: int = Field(0, description="Replies whose tokens were scored again.")
    score_noise: float | None = Field(None, description="In nats; null if nothing can be scored.")
    largest_score_gap: float | None = None
    conditions: dict[str, int] = Field({}, description="The number of replies under each.")
    faults: list[Fault] = []
    observations: list[Observation] = Field([], description="The first replies with each symptom.")
