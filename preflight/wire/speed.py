"""The speed that a serve has shown, and how long it would need for other work."""

from collections.abc import Iterable
from dataclasses import dataclass

from . import shapes
from .reply import Reply
from .shapes import Json

# A shorter prompt bounds a prefill's time, and is too loose a bound for a forecast.
FEWEST_TIMED = 200
_CHARACTERS_A_TOKEN = 4
# Attention makes a token dearer the deeper it lies. At this length it has doubled a prompt's time
# on a small model; larger ones get there later.
_DOUBLING_LENGTH = 8192
_OPENING_CHARACTERS = 400
_MOST_SLACK = 4
# Fewer output tokens than this time the prompt, and not the decoding.
_FEWEST_DECODED = 4


@dataclass(frozen=True, eq=False)
class Work:
    """What a request asks of a serve before the client hears anything."""

    prompt_tokens: int
    unstreamed_tokens: int = 0
    # Prompts with the same opening share a prefill.
    opening: str | None = None

    @classmethod
    def of(cls, request: Json) -> "Work":
        prompt = shapes.dumps([request.get(key) for key in ("messages", "input", "tools")])
        cap = 0 if request.get("stream") else shapes.token_cap(request)
        return cls(len(prompt) // _CHARACTERS_A_TOKEN, cap, prompt[:_OPENING_CHARACTERS])


class Speed:
    """A reply's whole time is laid on its prompt, and on its output too: both are upper bounds."""

    def __init__(self) -> None:
        self.timed_tokens = 0
        self._timed_s = 0.0
        self._token_s: float | None = None

    @property
    def prompt_tokens_a_second(self) -> float:
        return self.timed_tokens / self._timed_s

    @property
    def slack(self) -> float:
        """A quick serve's time was mostly the network's. A slow one's was work, and may grow."""
        return min(_MOST_SLACK, 1 + 2 * self.prefill_s([Work(1024)]))

    def note_prefill(self, reply: Reply) -> None:
        """For a prompt that no cache held. The first reply stands in until there is one."""
        if reply.ok:
            self.timed_tokens = reply.prompt_tokens or Work.of(reply.request).prompt_tokens or 1
            self._timed_s = reply.seconds

    def note(self, reply: Reply) -> None:
        if not self.timed_tokens:
            self.note_prefill(reply)
        if reply.ok and (tokens := reply.output_tokens or 0) >= _FEWEST_DECODED:
            self._token_s = min(reply.seconds / tokens, self._token_s or reply.seconds)

    def prefill_s(self, works: Iterable[Work]) -> float:
        return self._timed_s * sum(map(_cost, distinct_prompts(works))) / _cost(self.timed_tokens)

    def decode_s(self, works: Iterable[Work]) -> float:
        tokens = max((work.unstreamed_tokens for work in works), default=0)
        return tokens * (self._token_s or self._timed_s / _FEWEST_DECODED)


def distinct_prompts(works: Iterable[Work]) -> list[int]:
    """The lengths of the prompts, with those that share a prefill as the longest of them."""
    shortest_first = sorted(works, key=lambda work: work.prompt_tokens)
    return list({work.opening or work: work.prompt_tokens for work in shortest_first}.values())


def _cost(tokens: int) -> float:
    return tokens * (1 + tokens / _DOUBLING_LENGTH)
