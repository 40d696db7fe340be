"""Compare the GPU memory that tiers declare with what is really in use."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from ..config.deployment import Gpu, normalised
from ..config.file import Config
from ..config.tier import Tier
from ..config.urls import same_serve
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.promotion import GpuAccount, Ledger, Reservation
from ..send.connect import discover
from ..send.tasks import gather
from ..wire.commands import CommandError
from ..wire.unreachable import UnreachableError
from .smi import read_card

_FRACTION_SLACK = 0.001
_SGLANG_NOTE = "SGLang's fraction is of the memory free at its start, and is not compared"


async def take_ledger(
    ledger: Ledger, config: Config, reported: Mapping[str, int], *, admitting: Tier | None = None
) -> None:
    """Account for every GPU, or only for those of `admitting`, which then counts as up."""
    gpus = {k: v for k, v in config.sections.gpus.items() if not admitting or k in admitting.gpu}
    tiers = [tier for tier in config.tiers() if gpus.keys() & set(tier.gpu)]
    states: dict[str, Reservation] = {}

    async def look_at(tier: Tier) -> None:
        states[tier.name] = await _reservation(tier)
        states[tier.name].up |= admitting is not None and tier.name == admitting.name

    await gather(map(look_at, tiers))

    for name, gpu in gpus.items():
        account = _account(name, gpu, [(t, states[t.name]) for t in tiers if name in t.gpu])
        if name in reported:
            account.used_mib, account.used_source = reported[name], "reported"
        else:
            ledger.findings += await _measure(config, gpu, account)
        if account.used_mib is not None:
            account.device_free_mib = gpu.capacity_mib - account.used_mib
        ledger.gpus.append(account)
        ledger.findings += _judge(account)


async def _reservation(tier: Tier) -> Reservation:
    state = Reservation(tier=tier.name, vram_mib=tier.vram_mib or 0, up=False, fraction=0)
    settings = normalised(tier.settings)
    with contextlib.suppress(KeyError, ValueError):
        state.declared_fraction = float(settings["gpu_memory_utilization"])
    if "mem_fraction_static" in settings:
        state.note = _SGLANG_NOTE
    # A serve that refuses us is up all the same, so a missing key need not stop the ledger.
    variable = tier.api_key_env if os.environ.get(tier.api_key_env or "") else None
    tier = tier.model_copy(update={"api_key_env": variable, "model": tier.model or "any"})
    try:
        target = await discover(tier)
    except UnreachableError as error:
        state.up = error.problem.code != "unreachable"
    else:
        state.up = True
        state.reported_fraction = (await target.memory()).gpu_fraction
        if target.engine.name == "sglang":
            state.note = _SGLANG_NOTE
    return state


def _account(name: str, gpu: Gpu, held: list[tuple[Tier, Reservation]]) -> GpuAccount:
    # Two tiers that describe one serve hold its memory once.
    serves: list[tuple[Tier, Reservation]] = []
    for tier, state in sorted(held, key=lambda pair: -pair[1].vram_mib):
        if state.up and not any(same_serve(tier.base_url, other.base_url) for other, _ in serves):
            serves.append((tier, state))
    committed = sum(state.vram_mib for _, state in serves)
    return GpuAccount(
        name=name,
        capacity_mib=gpu.capacity_mib,
        reserve_mib=gpu.reserve_mib,
        committed_mib=committed,
        ledger_free_mib=gpu.capacity_mib - gpu.reserve_mib - committed,
        allowed_mib=gpu.reserve_mib + committed + gpu.overhead_mib * len(serves),
        tiers=[
            state.model_copy(update={"fraction": round(state.vram_mib / gpu.capacity_mib, 4)})
            for _, state in held
        ],
    )


async def _measure(config: Config, gpu: Gpu, account: GpuAccount) -> list[Finding]:
    try:
        total_mib, used_mib = await read_card(gpu, config.path.parent)
    except CommandError as error:
        return [finding("gpu-unread", f"{account.name}: {error.describe()}")]
    account.used_mib, account.used_source = used_mib, "measured"
    if gpu.capacity_mib <= total_mib:
        return []
    sizes = f"capacity_mib is {gpu.capacity_mib:,}, and the card has {total_mib:,}"
    return [finding("gpu-capacity-wrong", f"{account.name}: {sizes}")]


def _judge(account: GpuAccount) -> Iterator[Finding]:
    name, up = account.name, [held for held in account.tiers if held.up]
    usable = account.capacity_mib - account.reserve_mib
    if account.ledger_free_mib < 0:
        tiers = " + ".join(f"{held.tier} {held.vram_mib:,}" for held in up)
        yield finding("gpu-overcommitted", f"{name}: {tiers} MiB, where {usable:,} may be reserved")
    for held in up:
        for source in ("declared", "reported"):
            fraction = getattr(held, f"{source}_fraction")
            if fraction and fraction > held.vram_mib / account.capacity_mib + _FRACTION_SLACK:
                seen = f"{held.tier}'s {source} fraction is {fraction:.4f}"
                right = f"{held.vram_mib:,} of {account.capacity_mib:,} MiB is {held.fraction:.4f}"
                yield finding("gpu-fraction-too-high", f"{name}: {seen}, and {right}")
    if account.used_mib is not None and account.used_mib > account.allowed_mib:
        excess = account.used_mib - account.allowed_mib
        message = f"{name}: {account.used_mib:,} MiB are in use, {excess:,} more than is declared"
        for held in (held for held in up if not held.note):
            message += f"; {held.tier}'s fraction must be {held.fraction:.4f}"
            if account.reserve_mib:
                message += f", not the {held.vram_mib / usable:.4f} of capacity less reserve"
        yield finding("gpu-over-budget", message)
