"""Stand in for vLLM's engine process: hand over a script's tokens, a step at a time."""

import asyncio
import itertools
import random
from types import SimpleNamespace

import numpy as np
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.metrics.stats import PrefillStats, SchedulerStats
from vllm.v1.outputs import LogprobsLists
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

_BLOCK = 16


class Core:
    """`step` is the most tokens in one step. Speculative decoding gives parsers several."""

    engine_ranks_managed = [0]
    resources = SimpleNamespace(engine_dead=False)

    def __init__(self, config, script, step):
        self._config, self._script, self._step = config, script, step
        self._grammars = StructuredOutputManager(config)
        self._running = {}
        self._blocks = set()
        self._work = asyncio.Event()

    async def add_request_async(self, sent):
        request, tokenizer = Request.from_engine_core_request(sent, None), self._script.tokenizer
        if request.use_structured_output:
            self._grammars.grammar_init(request)
            while request.structured_output_request.grammar is None:
                await asyncio.sleep(0.005)
        tokens = self._first_allowed(request)
        if tokens and request.sampling_params.ignore_eos:
            [filler] = tokenizer.encode(" and", add_special_tokens=False)
            tokens = itertools.chain(tokens[:-1], itertools.repeat(filler))
        steps = random.Random(request.num_prompt_tokens)
        self._running[request.request_id] = request, tokens and iter(tokens), steps
        self._work.set()

    def _first_allowed(self, request):
        """Return None if the grammar allows no draft. The request then ends in an error."""
        ends = request.sampling_params.all_stop_token_ids
        for draft in self._script.drafts(request):
            tokens = self._script.tokenizer.encode(draft, add_special_tokens=False)
            tokens = tokens[
                : next((i + 1 for i, token in enumerate(tokens) if token in ends), None)
            ]
            if len(self._grammars.validate_tokens(request, tokens)) == len(tokens):
                return tokens
        return None

    async def get_output_async(self):
        await self._work.wait()
        await asyncio.sleep(0.004)
        outputs = [self._advance(*running) for running in self._running.values()]
        if not outputs:
            self._work.clear()  # This one empty step lets the gauges fall to zero.
        await self.abort_requests_async([done.request_id for done in outputs if done.finished])
        stats = SchedulerStats(num_running_reqs=len(self._running))
        return EngineCoreOutputs(outputs=outputs, scheduler_stats=stats)

    def _advance(self, request, tokens, steps):
        output = EngineCoreOutput(request.request_id, [])
        if tokens is None:
            output.finish_reason = FinishReason.ERROR
            return output
        if not request.num_output_tokens:
            output.prefill_stats = PrefillStats()
            output.prefill_stats.set(request.num_prompt_tokens, self._cache(request), 0)
        for token in itertools.islice(tokens, steps.randint(1, self._step)):
            request.append_output_token_ids(token)
            output.new_token_ids.append(token)
            if check_stop(request, self._config.model_config.max_model_len):
                output.finish_reason = request.get_finished_reason()
                output.stop_reason = request.stop_reason
                break
        if (top := request.sampling_params.logprobs) is not None:
            output.new_logprobs = _logprobs(output.new_token_ids, top)
        return output

    def _cache(self, request):
        """Keep the prompt's blocks, and return how many of its tokens were there already."""
        ids, key, cached = request.prompt_token_ids, request.cache_salt, 0
        for end in range(_BLOCK, len(ids), _BLOCK):
            key = hash((key, *ids[end - _BLOCK : end]))
            cached += _BLOCK * (key in self._blocks)
            self._blocks.add(key)
        return cached

    async def abort_requests_async(self, ids):
        for request_id in ids:
            self._running.pop(request_id, None)

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def reset_mm_cache_async(self):
        """There are no images to forget."""

    def shutdown(self, timeout=None):
        """There is no engine process to stop."""


def _logprobs(tokens, top):
    """Make each token nearly certain, with single letters as its alternatives."""
    ids = [[token, *[token, *(i for i in range(64, 90) if i != token)][:top]] for token in tokens]
    values = [[-0.01, *[-0.01, *range(-8, -40, -1)][:top]]] * len(tokens)
    return LogprobsLists(np.array(ids), np.array(values), np.array([1] * len(tokens)))
