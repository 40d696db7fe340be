"""The life of a request in the simulator: admit, answer, decode, frame, deliver."""

import asyncio
import itertools
import json
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace

from . import model, pooling, tokenizer
from .decoding import decode
from .exchange import Exchange, Json, RefusalError, read_request
from .faults import Stage, apply_faults
from .framing import add_choice, frame
from .metrics import SimMetrics
from .scheduler import Scheduler
from .settings import SimSettings

_REMEMBERED = 8
_WRITTEN_SINGLY = 2
_REMEMBERED_PROMPTS = 1000
# A load is sent to hold slots, and a reply that took no time would hold none.
_LOAD_ITL_MS = 1


class SimEngine:
    def __init__(self, settings: SimSettings) -> None:
        self.settings = settings
        self.scheduler = Scheduler(settings)
        self.metrics = SimMetrics(settings, self.scheduler)
        self.shared_buffer: list[str] = []
        self._numbers = itertools.count(1)
        self._recent: deque[Exchange] = deque(maxlen=_REMEMBERED)
        self._cancelled: deque[Exchange] = deque(maxlen=_REMEMBERED)
        self._prompts: deque[int] = deque(maxlen=_REMEMBERED_PROMPTS)
        self._dead = False

    def read(self, body: Json, api_key: str = "", api: str = "chat") -> Exchange:
        """Return the request after the chat template is applied, with its token count."""
        exchange = read_request(body)
        exchange.api_key, exchange.api = api_key, api
        exchange.context = self.settings.context
        exchange.thought_tokens = self.settings.thought_tokens
        if self.settings.always_thinks:
            exchange.switch = True
        can_think = self.settings.thinks or self.settings.always_thinks or exchange.thought_tokens
        exchange.thinks = bool(can_think) and exchange.switch is not False
        exchange.thinks &= api != "completions"
        self._faults("template", exchange)
        if exchange.model not in (None, self.settings.model, *self.settings.adapter_names):
            raise RefusalError(404, f"The model `{exchange.model}` does not exist.")
        exchange.tokens = tokenizer.split(exchange.prompt())
        exchange.prompt_tokens += len(exchange.tokens)
        return exchange

    def answer(self, exchange: Exchange) -> None:
        exchange.number = next(self._numbers)
        exchange.neighbours = list(self._recent)
        exchange.batch = len(self.scheduler.running) + 1
        exchange.cancelled = list(self._cancelled)
        for earlier in exchange.cancelled:
            earlier.was_retried |= earlier.turns == exchange.turns
        self.scheduler.admit(exchange)
        self.metrics.preemptions.inc(exchange.is_preempted)
        exchange.is_repeat = (prompt := hash(exchange.prompt())) in self._prompts
        self._prompts.append(prompt)
        self._faults("admission", exchange)
        if exchange.events:
            return
        if exchange.prompt_tokens >= exchange.context:
            raise _too_long(exchange.context, exchange.prompt_tokens)
        others = [replace(exchange, index=index) for index in range(1, exchange.sampling.n)]
        for choice in (exchange, *others):
            model.answer(choice)
            self._faults("model", choice)
            decode(choice)
            self._faults("parser", choice)
            frame(choice, f"vllm-{self.settings.version}-sim")
            self._faults("wire", choice)
        for other in others:
            add_choice(exchange, other)
        exchange.neighbours, exchange.prefilling, exchange.cancelled = [], [], []
        self._recent.append(exchange)
        self._dead |= exchange.delivery == "fatal"

    def pool(self, body: Json, api: str, api_key: str = "") -> Exchange:
        """Answer an embeddings or rerank request. It takes a slot, as a prefill does."""
        exchange = self.read({"model": body.get("model"), "messages": []}, api_key, api)
        batch = pooling.Batch.of(body, api)
        batch.number, batch.context = next(self._numbers), exchange.context
        batch.others = len(self.scheduler.running)
        sent = [len(tokenizer.split(batch.query + text)) for text in batch.texts]
        self._faults("inputs", batch)
        if max(len(tokenizer.split(batch.query + text)) for text in batch.texts) > batch.context:
            raise _too_long(batch.context, max(sent))
        batch.tokens = exchange.prompt_tokens = sum(min(length, batch.context) for length in sent)
        compute, frame_reply = pooling.STEPS[api]
        compute(batch)
        self._faults("numbers", batch)
        frame_reply(batch)
        self._faults("results", batch)
        exchange.whole = batch.whole
        return exchange

    async def generate(self, exchange: Exchange) -> AsyncIterator[str]:
        """Yield each event of a stream when it is due. An unstreamed reply only takes that time."""
        settings, clock = self.settings, asyncio.get_running_loop().time
        arrived = clock()
        if self._dead or exchange.delivery == "hang":
            await asyncio.Event().wait()
        async with self.scheduler.slot(exchange):
            uncached = exchange.prompt_tokens - exchange.cached_tokens
            first = clock() + (settings.ttft_ms + settings.prefill_ms * uncached / 1000) / 1000
            await asyncio.sleep(first - clock())
            exchange.has_prefilled = True
            self._count_prefill(exchange, clock() - arrived)
            gap = max(settings.itl_ms, _LOAD_ITL_MS * exchange.runs_to_cap) / 1000
            # The first event is the role, and the finish follows the last token at once.
            last = exchange.output_tokens - 1
            index = 0
            while index < len(exchange.events):
                size = 1 if index < _WRITTEN_SINGLY else settings.events_a_write
                events = exchange.events[index : (index := index + size)]
                if gap and (wait := first + gap * min(index - 2, last) - clock()) > 0:
                    await asyncio.sleep(wait)
                yield "".join(e if isinstance(e, str) else _written(e) for e in events)
            await asyncio.sleep(first + gap * last - clock())
            self.metrics.output_tokens.inc(exchange.output_tokens)
            self.metrics.ended.labels(exchange.finish).inc()
            self.metrics.http.labels("/v1/chat/completions", "2xx").inc()
            self.metrics.tpot.observe(gap)
            for _ in range(last):
                self.metrics.itl.observe(gap)

    def note_cancelled(self, exchange: Exchange) -> None:
        self._cancelled.append(exchange)

    def _count_prefill(self, exchange: Exchange, ttft: float) -> None:
        self.metrics.ttft.observe(ttft)
        self.metrics.prompt_tokens.inc(exchange.prompt_tokens)
        self.metrics.cached_tokens.inc(exchange.cached_tokens)

    def tamper(self, exchange: Exchange) -> None:
        """Apply faults after an API other than chat has translated the answer."""
        self._faults("adapter", exchange)

    def _faults(self, stage: Stage, exchange: Exchange | pooling.Batch) -> None:
        apply_faults(self.settings.faults, stage, exchange)


def _written(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _too_long(limit: int, tokens: int) -> RefusalError:
    said = f"This model's maximum context length is {limit} tokens, and the prompt has {tokens}."
    return RefusalError(400, said)
