"""The speed that a serve has shown, and how long it would need for other work."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..wire.reply import Reply
from ..wire.request import Request

# A shorter prompt bounds a prefill's time, and is too loose a bound for a forecast.
FEWEST_TIMED = 200
CHARACTERS_A_TOKEN = 4.5
# Attention makes later tokens cost more. At this length it has doubled a prompt's time on a small
# model; larger ones get there later.
_DOUBLING_LENGTH = 8192
_PREFIX_CHARACTERS = 400
_MOST_SLACK = 4
# With fewer output tokens than this, a reply's time measures the prefill and not decoding.
_FEWEST_DECODED = 4


@dataclass(frozen=True, eq=False)
class Work:
    """What a request asks of a serve before the client hears anything."""

    prompt_tokens: int
    unstreamed_tokens: int = 0
    # Prompts with the same prefix share a prefill.
    prefix: str | None = None

    @classmethod
    def of(cls, request: Request) -> "Work":
        prompt, cap = request.prompt, 0 if request.stream else request.max_tokens or 0
        return cls(int(len(prompt) / CHARACTERS_A_TOKEN), cap, prompt[:_PREFIX_CHARACTERS])


class Speed:
    """Each reply's whole time counts as prefill and as decoding, so both rates are upper bounds."""

    def __init__(self) -> None:
        self.timed_tokens = 0
        self._timed_s = 0.0
        self._token_s: float | None = None

    @property
    def prompt_tokens_a_second(self) -> float:
        return self.timed_tokens / self._timed_s

    @property
    def slack(self) -> float:
        """Return a safety factor. It is larger for a slow serve, whose times grow with load."""
        return min(_MOST_SLACK, 1 + 2 * self.prefill_s([1024]))

    def note_prefill(self, reply: Reply, seconds: float) -> None:
        """Record an uncached prompt's time. The quickest is kept, to leave out a cold start."""
        tokens = reply.prompt_tokens or Work.of(reply.asked).prompt_tokens or 1
        if not reply.ok or tokens < min(FEWEST_TIMED, self.timed_tokens):
            return
        if self.timed_tokens < FEWEST_TIMED or seconds < self.prefill_s([tokens]):
            self.timed_tokens, self._timed_s = tokens, max(seconds, 1e-6)

    def note(self, reply: Reply) -> None:
        if not self.timed_tokens:
            self.note_prefill(reply, reply.seconds)  # It stands in until a prompt is timed.
        if reply.ok and (tokens := reply.output_tokens or 0) >= _FEWEST_DECODED:
            self._token_s = min(reply.seconds / tokens, self._token_s or reply.seconds)

    def prefill_s(self, prompts: Iterable[int]) -> float:
        return self._timed_s * sum(map(_cost, prompts)) / _cost(self.timed_tokens)

    def decode_s(self, tokens: int) -> float:
        return tokens * (self._token_s or self._timed_s / _FEWEST_DECODED)

    def longest_silence(self, works: Collection[Work], *, counts_steps: bool) -> float:
        """Return the longest expected silence. Only the longest prompt is waited out in full.

        That is enough because engines take prompts in turn.
        """
        prompts = distinct_prompts(works)
        # An engine that counts its steps shows progress while it writes an unstreamed reply.
        unheard = 0 if counts_steps else max((work.unstreamed_tokens for work in works), default=0)
        # Some backends attend over a cached prefix anew. Only the slowest serve gets all that time.
        uncached_s = sum(work.prompt_tokens for work in works) / self.prompt_tokens_a_second
        return self.slack * max(
            self.prefill_s([max(prompts, default=0)]),
            sum(prompts) / self.prompt_tokens_a_second,
            uncached_s / _MOST_SLACK,
            self.decode_s(unheard),
        )


def distinct_prompts(works: Iterable[Work]) -> list[int]:
    """Return the prompts' lengths. Of those that share a prefix, only the longest counts."""
    shortest_first = sorted(works, key=lambda work: work.prompt_tokens)
    return list({work.prefix or work: work.prompt_tokens for work in shortest_first}.values())


def _cost(tokens: int) -> float:
    return tokens * (1 + tokens / _DOUBLING_LENGTH)
