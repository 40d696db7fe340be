"""What the checks of one run share: the target, the planted values, and the record."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from ..config.file import Config
from ..prompts.plant import Plant
from ..prompts.sizer import PromptSizer
from ..send.sample import Sample
from ..send.sender import Sender
from ..send.speed import FEWEST_TIMED, Work
from ..send.target import Target
from ..wire.request import Request
from .recorder import Recorder


class Session:
    def __init__(self, config: Config, target: Target, recorder: Recorder, seed: int) -> None:
        self.config = config
        self.recorder = recorder
        # These are the APIs of the whole run. Each session's own tier lists only one of them.
        self.apis = target.tier.api
        self._seed = seed
        self._plants: list[Plant] = []
        self._first_sent: dict[str | None, float] = {}
        self._aim_at(target)

    def over(self, api: str) -> "Session":
        """Return the same run, with its requests sent over another of the serve's APIs."""
        if api == self.target.api:
            return self
        other = copy.copy(self)
        other._aim_at(self.target.over(api))
        return other

    def plant_for(self, path: str, *, alone: bool) -> Plant:
        """A second run gets the same values, in fresh filler, so that only the load differs."""
        self._plants.append(Plant(f"{self._seed}:{path}", filler_seed="alone" if alone else ""))
        return self._plants[-1]

    def was_planted(self, value: str) -> bool:
        """Return whether this run drew the number, or declared a tool of this name."""
        if value.isdigit():
            return any(value in plant.numbers for plant in self._plants)
        return any(value in reply.asked.tool_names for reply in self.recorder.replies)

    def _aim_at(self, target: Target) -> None:
        self.target = target
        self.sender = Sender(target, [self.recorder.recording, self._timing], self.was_planted)
        self.sizer = PromptSizer(self.sender)

    @contextmanager
    def _timing(self, sample: Sample, target: Target) -> Iterator[None]:
        """Learn the serve's prefill speed from the checks' own long prompts."""
        prefix = self._uncached_prefix(sample.reply.asked)
        # Any request with this prefix may have had it prefilled, so time runs from the first.
        began = self._first_sent.setdefault(prefix, perf_counter())
        yield
        if prefix and (sample.reply.prompt_tokens or 0) >= FEWEST_TIMED:
            target.watchdog.speed.note_prefill(sample.reply, sample.reply.ended_at - began)

    def _uncached_prefix(self, request: Request) -> str | None:
        """Return the start of the prompt's random filler, or None if it may be cached."""
        if self.target.tier.seed is not None:
            return None
        start = Work.of(request).prefix or ""
        prefixes = (prefix for plant in self._plants for prefix in plant.openings)
        return next((prefix for prefix in prefixes if prefix in start), None)
