"""Score a reply's own tokens again, alone and uncached, and compare the logprobs."""

import math
from collections import deque

from ..send.sender import Sender
from ..wire.reply import Reply

# One odd token, such as a changed choice of experts makes, is averaged with its neighbours.
_WINDOW = 8
_LEAST_LIMIT, _TIMES_THE_NOISE = 0.3, 5
# Scoring holds the logits of many positions at once, which could take a serve's spare memory.
_MOST_TOKENS = 6144


class Rescorer:
    def __init__(self, sender: Sender) -> None:
        self._sender, self._target = sender, sender.target
        self._quiet_noise: float | None = None
        self._usual_gaps: deque[float] = deque(maxlen=256)

    @property
    def noise(self) -> float | None:
        """Return the control's largest gap, or the ninth decile under load if that is more."""
        if self._quiet_noise is None:
            return None
        gaps = sorted(self._usual_gaps) or [0.0]
        return max(self._quiet_noise, min(_LEAST_LIMIT, gaps[(len(gaps) - 1) * 9 // 10]))

    @property
    def limit(self) -> float:
        return max(_LEAST_LIMIT, _TIMES_THE_NOISE * (self.noise or 0))

    @staticmethod
    def can_score(reply: Reply) -> bool:
        made = len(reply.token_ids)
        # A stream may leave out a token that has no text, which only its usage would show.
        is_whole = made == len(reply.logprobs) == reply.output_tokens
        return made > 0 and is_whole and (reply.prompt_tokens or 0) + made <= _MOST_TOKENS

    async def calibrate(self, quiet: Reply) -> None:
        """Measure the noise on a reply of the control. Too wide a gap is not noise."""
        if (gap := await self.gap(quiet)) is not None and gap < _LEAST_LIMIT:
            self._quiet_noise = max(gap, self._quiet_noise or 0)

    def note_usual(self, gap: float) -> None:
        self._usual_gaps.append(gap)

    async def gap(self, reply: Reply) -> float | None:
        """Return the mean difference of logprobs in the worst stretch of the reply, in nats."""
        target = self._target
        if not self.can_score(reply) or not (prompt := await self._prompt_ids(reply)):
            return None
        scores = None
        with target.watchdog.while_alive():
            model = reply.asked.model or target.model
            scores = await target.engine.score_tokens(target.client, model, prompt, reply.token_ids)
        pairs = zip(reply.logprobs, scores or (), strict=False)
        gaps = [abs(entry.logprob - score) for entry, score in pairs]
        if not gaps or not all(map(math.isfinite, gaps)):
            return None
        starts = range(max(1, len(gaps) - _WINDOW + 1))
        return max(sum(gaps[start : start + _WINDOW]) for start in starts) / _WINDOW

    async def _prompt_ids(self, reply: Reply) -> list[int] | None:
        """Never take the ids from the reply, since it may have been made under another prompt."""
        target, engine = self._target, self._target.engine
        ids = (await engine.read_prompt(target.client, target.prepare(reply.asked))).token_ids
        if ids and reply.prompt_tokens in (None, len(ids)):
            return ids
        # The tokenize route may be missing, or may render the prompt unlike chat does.
        fields = {"stream": False, "stream_options": None, "max_tokens": 1} | engine.return_prompt
        again = await self._sender.ask(reply.asked.with_fields(fields), "rescoring")
        return (await engine.read_prompt(target.client, again)).token_ids if again.ok else None
