"""The arithmetic of a KV pool."""

import contextlib
from dataclasses import asdict, replace
from pathlib import Path

from ...config.text import read_text
from ...config.tier import Tier
from ...errors import UsageError
from ...evidence.capacity import Capacity, Pool, Projection
from ...evidence.codes import finding
from ...evidence.document import verdict_of
from ...evidence.run import Run
from ...evidence.store import Store, UnreadableError, read
from ...wire.bootlog import BootLog
from ...wire.engines import ENGINES
from ...wire.engines.base import Memory
from ...wire.target import UnreachableError, find

_KIB_IN_A_GIB = 1024 * 1024
_USUAL_DEPTHS = (32 * 1024, 128 * 1024, 256 * 1024)


def memory_in_log(path: Path) -> Memory:
    log = BootLog(read_text(path, errors="replace"))
    for engine in ENGINES:
        if (memory := engine.memory_in_log(log)).pool_tokens or memory.host_tokens:
            return memory
    raise UsageError(f"{path}: no line tells the KV pool of vLLM, SGLang or llama.cpp")


async def live_memory(tier: Tier, pool: Pool) -> Memory:
    """Reads the serve's routes, and sends it no prompt."""
    try:
        target = await find(tier)
        memory = await target.engine.memory(target.client)
        identity = await target.engine.identify(target.client, target.card)
    except UnreachableError as error:
        pool.findings.append(finding(*error.problem, effect="inconclusive"))
        return Memory()
    pool.simulated = target.simulated
    return replace(memory, context=memory.context or identity.context_limit)


def overlaid(*sources: Memory) -> Memory:
    """Each figure from the last source that tells it."""
    told = {k: v for source in sources for k, v in asdict(source).items() if v is not None}
    return Memory(**told)


def deepest_measured(tier: Tier, store: Store) -> int | None:
    """The longest prompt that the tier's newest gate run or capacity grid had answered right."""
    depths: list[object] = []
    with contextlib.suppress(UnreadableError):
        run = read(Run, store.newest_path(Run, tier.name), without=("observations",))
        if run.base_url == tier.base_url:
            depths += [result.metrics.get("proven_tokens") for result in run.results]
    with contextlib.suppress(UnreadableError):
        grid = read(Capacity, store.newest_path(Capacity, tier.name))
        if grid.base_url == tier.base_url:
            passed = [cell for cell in grid.cells if cell.passed]
            depths += [record.prompt_tokens for cell in passed for record in cell.records]
    return max((depth for depth in depths if isinstance(depth, int) and depth), default=None)


def work_out(pool: Pool, memory: Memory, depths: list[int]) -> None:
    """Every card of a parallel serve holds its part of every token: cards divide nothing."""
    tokens, slots, context = memory.pool_tokens, memory.slots, memory.context
    pool.pool_tokens, pool.slots, pool.deployed_context = tokens, slots, context
    pool.cards, pool.kv_gib = memory.cards, memory.kv_gib
    pool.host_tokens, pool.model_context = memory.host_tokens, memory.model_context
    pool.target_tokens = target = slots * context if slots and context else None
    if tokens:
        pool.live_tokens = min(tokens, target or tokens)
        pool.kib_per_token = memory.kv_gib and round(memory.kv_gib * _KIB_IN_A_GIB / tokens, 3)
        deepest = memory.model_context or max(_USUAL_DEPTHS[-1], context or 0)
        usual = {*_USUAL_DEPTHS, context or deepest, deepest}
        pool.projections = [
            Projection(
                depth=depth,
                sessions=tokens // depth,
                needs_another_boot=depth > (context or depth)
                or tokens // depth > (slots or tokens),
            )
            for depth in sorted(depths or (depth for depth in usual if depth <= deepest))
        ]
    elif not pool.findings:
        pool.findings.append(finding("pool-unknown", "the size of the KV pool is not known"))
    if tokens and target:
        pool.binds = "slots" if tokens >= target else "memory"
        pool.share_of_target = round(min(1, tokens / target), 4)
    if pool.binds == "memory":
        short = f"{tokens:,} tokens are {pool.share_of_target:.1%} of {slots} x {context:,}"
        pool.findings.append(finding("pool-memory-binds", short))
    pool.finish(verdict_of(pool.findings))
