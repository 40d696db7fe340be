"""Calculate what a KV pool holds."""

import contextlib
from dataclasses import asdict, replace
from pathlib import Path

from ..config.tier import Tier
from ..errors import UsageError
from ..evidence.capacity import Capacity, Pool, Projection
from ..evidence.codes import finding
from ..evidence.run import Run
from ..evidence.store import Store, UnreadableError, read
from ..send.connect import discover
from ..send.target import Target
from ..wire.bootlog import BootLog
from ..wire.engines import ENGINES
from ..wire.engines.base import Memory
from ..wire.unreachable import UnreachableError

_KIB_IN_A_GIB = 1024 * 1024
_USUAL_DEPTHS = (32 * 1024, 128 * 1024, 256 * 1024)


def memory_in_log(path: Path) -> tuple[str | None, Memory]:
    """Return the engine that wrote a boot log, and the memory figures in it."""
    log = BootLog.read(path)
    found = [(engine.name, engine.memory_in_log(log)) for engine in ENGINES]
    with_pool = [pair for pair in found if pair[1].pool_tokens or pair[1].host_tokens]
    with_slots = [pair for pair in found if pair[1].slots and pair[1].context]
    if not (with_pool or with_slots):
        raise UsageError(
            f"{path}: no line of its last boot tells the KV pool of vLLM, SGLang or llama.cpp"
        )
    return (with_pool or with_slots)[0]


async def live_memory(tier: Tier, pool: Pool, store: Store) -> tuple[str | None, Memory]:
    """Read the serve's memory figures from its routes, without sending a prompt."""
    try:
        target = await discover(tier)
    except UnreachableError as error:
        pool.findings.append(error.finding(tier.given))
        return None, Memory()
    memory = await target.memory()
    target.identity = await target.engine.identify(target.client, target.card)
    pool.simulated, pool.deepest_measured = target.simulated, _deepest_measured(target, store)
    context = memory.context or target.identity.context_limit
    return target.engine.name, replace(memory, context=context)


def overlaid(*sources: Memory) -> Memory:
    """Take each figure from the last source that has it."""
    figures = {k: v for source in sources for k, v in asdict(source).items() if v is not None}
    return Memory(**figures)


def _deepest_measured(target: Target, store: Store) -> int | None:
    """Return the longest prompt that this serve got right in the newest gate run or grid."""
    tier, depths = target.tier.name, list[object]()
    with contextlib.suppress(UnreadableError):
        run = read(Run, store.newest_path(Run, tier), without=("observations",))
        if _is_about(run, target):
            depths += [result.metrics.get("proven_tokens") for result in run.results]
    with contextlib.suppress(UnreadableError):
        grid = read(Capacity, store.newest_path(Capacity, tier))
        if _is_about(grid, target):
            passed = [cell for cell in grid.cells if cell.passed]
            depths += [record.prompt_tokens for cell in passed for record in cell.records]
    return max((depth for depth in depths if isinstance(depth, int) and depth), default=None)


def _is_about(result: Run | Capacity, target: Target) -> bool:
    then, now = result.serve, target.identity
    # vLLM reports its fingerprint only with a reply, so there the process must be the same.
    proof = "fingerprint" if now.fingerprint else "boot_id"
    return (
        (result.base_url, then.engine) == (target.tier.base_url, target.engine.name)
        and result.model in target.names_of_model
        and then.diff(now).keys().isdisjoint({"version", "context_limit", proof})
    )


def work_out(pool: Pool, memory: Memory, depths: list[int], engine: str | None) -> None:
    """Fill in the pool. Each card holds a part of every token, so cards divide no figure."""
    tokens, slots, context = memory.pool_tokens, memory.slots, memory.context
    pool.pool_tokens, pool.slots, pool.deployed_context = tokens, slots, context
    pool.cards, pool.engines = memory.cards, memory.engines
    pool.kv_gib, pool.draft_kv_gib = memory.kv_gib, memory.draft_kv_gib
    pool.host_tokens, pool.model_context = memory.host_tokens, memory.model_context
    pool.target_tokens = target = slots * context if slots and context else None
    if tokens:
        pool.live_tokens = min(tokens, target or tokens)
        on_a_card = tokens / (memory.engines or 1)
        pool.kib_per_token = memory.kv_gib and round(memory.kv_gib * _KIB_IN_A_GIB / on_a_card, 3)
        deepest = memory.model_context or max(_USUAL_DEPTHS[-1], context or 0)
        usual = {*_USUAL_DEPTHS, context or deepest, deepest}
        pool.projections = [
            Projection(
                depth=depth,
                sessions=memory.sessions_of(depth),
                needs_another_boot=depth > (context or depth)
                or memory.sessions_of(depth) > (slots or tokens),
            )
            for depth in sorted(depths or (depth for depth in usual if depth <= deepest))
        ]
    elif not pool.findings:
        known = f"there are {slots} slots of {context:,} tokens, but " if slots and context else ""
        seen = f"{known}the size of the KV pool is not known"
        pool.findings.append(finding("pool-unknown", seen, engine=engine))
    if tokens and target:
        pool.binds = "slots" if tokens >= target else "memory"
        pool.share_of_target = round(min(1, tokens / target), 4)
    if pool.binds == "memory":
        short = f"{tokens:,} tokens are {pool.share_of_target:.1%} of {slots} x {context:,}"
        pool.findings.append(finding("pool-memory-binds", short))
