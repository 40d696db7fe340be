"""Short sampled replies, and how much of each must be read to tell two of them apart."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

from preflight import Reply, Serve

from ._support import is_refusal
from ._tasks import recall

TOKENS = 24
TRIES = 4
HOT: dict[str, Any] = {"temperature": 1.5, "top_p": 1}
# A model that is pushed off its course may write anything.
ANY_TEXT = (
    *("repetition", "endless-whitespace", "role-header-leak", "control-token-leak", "empty-reply"),
    *("think-tag-leak", "replacement-character", "tokenizer-marks", "answer-in-reasoning"),
)
# Errors are left to the check, since one may only be a refusal of a sampling setting.
TOLERATED = (*ANY_TEXT, "http-error", "error-inside-200")
# Batching can tip a close choice either way, so only the first few words are compared.
_OPENING_WORDS = 6
_THOUGHT_TOKENS = 128
# Sampled replies all diverge within this many words of the first difference. Batching rarely makes
# them diverge.
_FAN_WORDS = 24


@dataclass
class Sampler:
    serve: Serve
    prompt: str
    thinking: bool | None = None
    # The tokens to add to each cap, for a model that can't stop thinking.
    room: int = 0
    # All replies share this many first words, at any temperature.
    fixed_words: int = 0
    # Replies at a high temperature differ within this many words. It is None if they were not seen
    # to differ.
    telling_words: int | None = _OPENING_WORDS

    async def ask(
        self, *tolerate: str, prompt: str | None = None, tokens: int = TOKENS, **fields: Any
    ) -> Reply:
        fields.setdefault(
            "max_tokens", min(tokens + self.room, max(tokens, self.serve.answer_room))
        )
        tolerated = [*TOLERATED, *tolerate]
        return await self.serve.chat(
            prompt or self.prompt, thinking=self.thinking, tolerate=tolerated, **fields
        )

    def answer_cap(self, tokens: int) -> int:
        """Return a cap with room for a whole thought, where only the answer can be graded."""
        return max(tokens, self.serve.answer_room) if self.room else tokens

    async def get_past_thinking(self) -> None:
        """Turn thinking off, or else find how many first words all thoughts share."""
        if not self.serve.thinks:
            return
        self.thinking = False
        reply = await self.ask(prompt=recall(self.serve.plant.number()))
        # The switch may turn only the parser off. The thought is then content, and meets the cap.
        has_thought = reply.reasoning.strip() or reply.finish_reason == "length"
        if not (has_thought or is_refusal(reply)):
            return
        self.thinking = self.telling_words = None
        for room in (_THOUGHT_TOKENS, self.serve.answer_room):
            self.room = room
            replies = await self.serve.together(self.ask(**HOT) for _ in range(TRIES))
            forks = [_fork(*pair) for pair in combinations(replies, 2)]
            if len(found := [fork for fork in forks if fork is not None]) == len(forks):
                self.fixed_words = min(found) if max(found) - min(found) <= _FAN_WORDS else 0
                self.telling_words = max(found) + _OPENING_WORDS // 2
                return


def written(reply: Reply) -> str:
    return f"{reply.reasoning} {reply.text}"


def opening(reply: Reply, words: int) -> tuple[str, ...]:
    return tuple(written(reply).split()[:words])


def _fork(one: Reply, other: Reply) -> int | None:
    """Return the index of the first word that differs."""
    pairs = zip(written(one).split(), written(other).split(), strict=False)
    return next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), None)
