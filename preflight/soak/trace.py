"""Draw an endless trace from a seed. It mixes kinds of churn, and aims at no one fault."""

import heapq
import random
from collections.abc import Iterator
from itertools import count
from typing import Any

from ..evidence.soak import Sizing, Step

# An answer with a higher cap than this is a long one. It runs beside the trace, and is not retried.
LONG_ANSWER = 512
RETRY, REPEAT = "in the retry of a cancelled request", "in a repeat of the same request"
RETURN = "in a conversation that returned after a long pause"
_EDGE = "on a shared prefix of "
_WIDTHS = (1, 2, 3, 5, 8, 8, 16, 32)
# The usual block sizes come twice. The larger ones are also sizes of prefill chunks.
_BLOCKS = (16, 16, 32, 64, 64, 128, 256, 256, 512, 1024, 2048)
_SHORTEST, _TURN_TOKENS = 24, 70
_FLOOD_CHANCE, _LONG_EVERY, _MOST_PARKED = 0.25, 16, 256
# With no pool to go by, conversations return after more and more fresh text, starting at this.
_GUESSED_POOL = 16_384

Episode = Iterator[Step]


def is_planned(condition: str) -> bool:
    """Return whether the trace gives a step this condition. The player observes all others."""
    return condition in (RETRY, REPEAT, RETURN) or condition.startswith(_EDGE)


class Trace:
    """Several episodes run side by side, in spells of one width. Some spells flood the pool."""

    def __init__(self, seed: int, sizing: Sizing) -> None:
        self._rng = random.Random(f"{seed}:trace")
        self._sizing = sizing
        self._ids, self._long_answers = count(1), count(1)
        self._width, self._pause_s, self._new_tokens = 1, 0.0, 0
        self._edges = self._deal_edges()
        # Conversations that wait to be evicted, by the amount of fresh text at which they return.
        self._parked: list[tuple[float, int, Step]] = []

    def __iter__(self) -> Iterator[Step]:
        rng, active, drawn = self._rng, list[Episode](), count(1)
        kinds = [self._chat, self._family, self._cancelled, self._edge_prefix, self._edge_length]
        while True:
            self._width = min(rng.choice(_WIDTHS), self._sizing.width)
            self._pause_s = rng.choice((0, 0, 0.01))
            for _ in range(4 * self._width + 4):
                if len(active) < 2 + self._width // 8:
                    active.append(rng.choices(kinds, (4, 2, 2, 3, 2))[0]())
                if step := next(episode := rng.choice(active), None):
                    yield step
                else:
                    active.remove(episode)
                if self._parked and self._parked[0][0] <= self._new_tokens:
                    yield self._return(heapq.heappop(self._parked)[2])
                if next(drawn) % _LONG_EVERY == 0:
                    yield self._long_answer()
            if rng.random() < _FLOOD_CHANCE:
                yield from self._flood()

    def _chat(self) -> Episode:
        """One private conversation, which may then wait until it has been evicted."""
        rng = self._rng
        parks = len(self._parked) < _MOST_PARKED and rng.random() < 0.5
        least = min(400, self._sizing.longest_prompt // 2) if parks else _SHORTEST
        yield (step := self._open(tokens=self._length(least)))
        for _ in range(rng.randrange(3)):
            yield (step := self._next_turn(step))
        if rng.random() < 0.2:
            yield self._again(step, REPEAT, after=rng.choice((step.id, step.after)))
        if rng.random() < 0.4:
            yield self._follow(step, task="prose", answer_tokens=24, logprobs=True)
        if parks:
            pool = self._sizing.pool_tokens or max(_GUESSED_POOL, self._new_tokens // 4)
            due = self._new_tokens + pool * rng.uniform(1.2, 2)
            heapq.heappush(self._parked, (due, step.id, step))

    def _family(self) -> Episode:
        """Several conversations on one prefix, at once or after the first has filled the cache."""
        yield (first := self._open_family())
        for _ in range(self._rng.randint(2, 5)):
            yield (step := self._sibling(first, after=self._rng.choice((None, first.id))))
            if self._rng.random() < 0.3:
                yield self._next_turn(step)

    def _cancelled(self) -> Episode:
        """A request is cancelled and retried, with bystanders on its prefix before and after."""
        rng = self._rng
        yield (first := self._open_family())
        cancels: list[dict[str, Any]] = [
            {"cancel_in_prefill": round(rng.uniform(0.2, 0.9), 2)},
            {"cancel_at_token": 1},
            {"cancel_at_token": rng.randint(2, 12), "task": "count", "answer_tokens": 96},
        ]
        cancel = rng.choice(cancels) | {"stream": True, "logprobs": False}
        yield (step := self._sibling(first, after=rng.choice((None, first.id)), **cancel))
        yield self._sibling(first)
        if rng.random() < 0.3:
            yield (step := self._again(step, RETRY, **cancel))
        if rng.random() < 0.8:
            yield (step := self._again(step, RETRY))
        yield self._sibling(first, after=step.id)
        yield self._next_turn(rng.choice((first, step)), after=step.id)

    def _edge_prefix(self) -> Episode:
        """Requests whose common prefix ends at the edge of a cache block, or next to it."""
        rng, header = self._rng, self._sizing.header_tokens
        length, off = next(self._edges)
        said = f"exactly {length:,}" if header is not None else f"about {length - off:,}"
        shared = max(4, length - (rng.randint(1, 8) if header is None else header))
        family = {"family": next(self._ids), "shared_tokens": shared, "exact": True}
        yield (first := self._open(tokens=_SHORTEST, **family))
        conditions = [f"{_EDGE}{said} tokens"]
        for after in (first.id, first.id, rng.choice((None, first.id))):
            yield self._sibling(first, tokens=_SHORTEST, after=after, conditions=conditions)

    def _edge_length(self) -> Episode:
        """A prompt that ends at the edge of a block, or next to it, is then used from the cache."""
        block, fixed = self._rng.choice(self._blocks()), self._sizing.fixed_tokens
        length = -(-(fixed + 8) // block) * block + self._rng.choice((-1, 0, 0, 1))
        yield (step := self._open(tokens=length - fixed, exact=True))
        yield self._again(step, REPEAT) if self._rng.random() < 0.5 else self._next_turn(step)

    def _flood(self) -> Episode:
        """Long fresh prompts fill the pool while answers grow, with short prompts among them."""
        rng, sizing = self._rng, self._sizing
        self._width, self._pause_s = sizing.width, 0
        filling = -(-(sizing.pool_tokens or 0) * 5 // (4 * sizing.longest_prompt))
        for _ in range(min(max(filling, 4), sizing.width)):
            tokens = round(sizing.longest_prompt * rng.uniform(0.7, 1))
            task = rng.choice(("recall", "count", "count", "ramble"))
            answer = 48 if task == "recall" else min(rng.choice((64, 160)), sizing.longest_answer)
            yield self._open(tokens=tokens, task=task, answer_tokens=answer)
            yield self._open(tokens=self._length())

    def _long_answer(self) -> Step:
        # A count can be graded on any serve, and a short soak has time only for the first few.
        task = self._rng.choice(("count", "ramble")) if next(self._long_answers) > 6 else "count"
        answer = self._sizing.longest_answer
        return self._open(tokens=_SHORTEST, task=task, answer_tokens=answer, stream=True)

    def _return(self, parked: Step) -> Step:
        conditions = [] if self._sizing.pool_tokens else [RETURN]
        prose = {"task": "prose", "answer_tokens": 24, "logprobs": True}
        task = prose if self._rng.random() < 0.25 else {}
        return self._next_turn(parked, conditions=conditions, new_tokens=parked.tokens, **task)

    def _open_family(self) -> Step:
        shared = self._length(min(160, self._sizing.longest_prompt // 2))
        return self._open(family=next(self._ids), shared_tokens=shared, tokens=_SHORTEST)

    def _open(self, **fields: Any) -> Step:
        adapter = self._rng.choice([None, *self._sizing.adapters])
        new = fields["tokens"] + fields.get("shared_tokens", 0) + _TURN_TOKENS
        return self._step({"adapter": adapter, "new_tokens": new} | fields)

    def _sibling(self, first: Step, **fields: Any) -> Step:
        family = first.model_dump(include={"family", "shared_tokens", "exact", "adapter"})
        # A cache must keep the same prefix apart for two adapters.
        if self._sizing.adapters and not first.exact and self._rng.random() < 0.25:
            del family["adapter"]
        own = {"tokens": self._rng.randint(_SHORTEST, 64), "new_tokens": _TURN_TOKENS}
        return self._open(**family | own | fields)

    def _next_turn(self, step: Step, **fields: Any) -> Step:
        return self._follow(step, **{"turn": step.turn + 1, "new_tokens": _TURN_TOKENS} | fields)

    def _again(self, step: Step, condition: str, **fields: Any) -> Step:
        same = step.model_dump(include={"task", "answer_tokens"})
        return self._follow(step, **same | fields, conditions=[condition])

    def _follow(self, step: Step, **fields: Any) -> Step:
        kept = {"conversation", "turn", "tokens", "family", "shared_tokens", "exact", "adapter"}
        return self._step(step.model_dump(include=kept) | {"after": step.id} | fields)

    def _step(self, fields: dict[str, Any]) -> Step:
        number, rng = next(self._ids), self._rng
        usual: dict[str, Any] = {"stream": rng.random() < 0.7, "logprobs": rng.random() < 0.4}
        usual |= {"id": number, "conversation": number}
        step = Step(**usual | fields, width=self._width, pause_s=self._pause_s)
        self._new_tokens += step.new_tokens
        return step

    def _length(self, least: int = _SHORTEST) -> int:
        """Most prompts are short, so that many replies fit in the time."""
        most = max(least, self._sizing.longest_prompt // 2)
        return round(float(least * (most / least) ** self._rng.random() ** 2))

    def _deal_edges(self) -> Iterator[tuple[int, int]]:
        """Yield lengths with their distance from an edge. Each block size is met early."""
        rng = self._rng
        while True:
            blocks = self._blocks()
            for block in rng.sample(blocks, len(blocks)):
                yield block, 0
                if rng.random() < 0.7:
                    times, off = rng.choice(((1, -1), (1, 1), (1, -1), (1, 1), (2, 0), (2, 1)))
                    yield rng.choice(blocks) * times + off, off

    def _blocks(self) -> list[int]:
        sizing = self._sizing
        own = [sizing.block_tokens] * 4 if (sizing.block_tokens or 0) >= _BLOCKS[0] else []
        fitting = [size for size in [*_BLOCKS, *own] if size and size <= sizing.longest_prompt // 2]
        return fitting or [_BLOCKS[0]]
