"""Climb a grid of depth by concurrency, saving each cell as it ends."""

from collections.abc import Callable

from ..config.secrets import digest
from ..config.tier import Tier
from ..errors import UsageError
from ..evidence.capacity import Capacity, Cell, Corner
from ..evidence.document import Finding
from ..evidence.store import Store, read
from ..latency.job import connect_idle, measuring, note_serve, tell_of_deadline
from ..prompts.plant import seed_of
from ..prompts.prefill import time_prefill
from ..prompts.sizer import PromptSizer
from ..send.sender import Sender
from .cell import FOLLOW_UP_TOKENS, CellRun

_SMALLEST_PROMPT = 256
_TASK_KEYS = {"needles", "answer_tokens", "thinking_mode", "reasoning_effort", "settings"}


class Grid:
    def __init__(self, tier: Tier, depths: list[int], concurrencies: list[int]) -> None:
        if min(depths) < (least := 2 * tier.answer_tokens + FOLLOW_UP_TOKENS + _SMALLEST_PROMPT):
            raise UsageError(f"`depths`: a session needs at least {least} tokens for two turns")
        self.result = Capacity(
            tier=tier.name,
            base_url=tier.base_url,
            seed=seed_of(tier),
            task=digest(tier.model_dump(include=_TASK_KEYS) | tier.latency.limits),
            cells=[
                Cell(depth=depth, concurrency=concurrency)
                for depth in sorted(set(depths))
                for concurrency in sorted(set(concurrencies))
            ],
        )
        self._tier = tier
        self._earlier: Capacity | None = None
        self._running: CellRun | None = None
        self._warnings: list[Finding] = []

    def totals(self) -> str:
        cells = [cell for cell in self.result.cells if self._is_due(cell)]
        sessions = sum(cell.concurrency for cell in cells)
        tokens = sum(cell.concurrency * cell.depth for cell in cells)
        return (
            f"{len(cells)} {'cell' if len(cells) == 1 else 'cells'}, {2 * sessions:,} requests: "
            f"up to {2 * tokens:,} prompt tokens, of which {tokens:,} are cold"
        )

    def describe(self) -> str:
        return self._running.describe() if self._running else "waiting for the serve"

    def resume(self, store: Store) -> None:
        """Keep the cells that the tier's newest grid settled."""
        paths = store.newest_first(Capacity, self._tier.name)
        grids = (read(Capacity, path) for path in paths)
        # A run that never reached the serve has nothing to say about it.
        self._earlier = earlier = next((grid for grid in grids if grid.model), None)
        if earlier is None:
            raise UsageError(f"`resume`: {store.root / self._tier.name} holds no grid")
        settled = {
            (cell.depth, cell.concurrency): cell
            for cell in earlier.cells
            if cell.verdict != "inconclusive"
        }
        result = self.result
        result.cells = [settled.get((c.depth, c.concurrency), c) for c in result.cells]
        result.resumed_from = earlier.run_id

    async def run(self, store: Store, tell: Callable[[str], None], *, allow_busy: bool) -> None:
        result = self.result
        with measuring(result, store, self._tier.deadline, self._tier.given):
            target = await connect_idle(self._tier, allow_busy=allow_busy)
            if not target.protocol.generates:
                raise UsageError(f"a serve of {target.api} holds no sessions; `bench` measures it")
            self._warnings = note_serve(result, target)
            if self._earlier is not None and _has_changed(self._earlier, result):
                raise UsageError("`resume`: the serve or the tier has changed since that grid")
            memory = await target.memory()
            result.pool_tokens = memory.pool_tokens
            for cell in result.cells:
                fits = cell.concurrency <= memory.sessions_of(cell.depth)
                cell.fits_pool = fits if memory.pool_tokens else None
            self._save(store)
            due = [
                c.depth for c in filter(self._is_due, result.cells) for _ in range(c.concurrency)
            ]
            await time_prefill(Sender(target), max(due, default=0))
            tell_of_deadline(target, due, tell)
            sizer = PromptSizer(Sender(target))
            for cell in filter(self._is_due, result.cells):
                self._running = CellRun(target, sizer, cell, result.seed)
                await self._running.run()
                self._save(store)
                tell(f"{cell.name}: {cell.verdict}")

    def _is_due(self, cell: Cell) -> bool:
        """Return whether to run a cell. None is run that is as large as one that did not pass."""
        return cell.kind == "projected" and not any(
            other.kind == "measured" and not other.passed and _covers(cell, other)
            for other in self.result.cells
        )

    def _save(self, store: Store) -> None:
        result = self.result
        passed = [cell for cell in result.cells if cell.passed]
        result.envelope = [
            Corner(sessions=cell.concurrency, depth=cell.depth)
            for cell in passed
            if not any(other is not cell and _covers(other, cell) for other in passed)
        ]
        result.findings = [*self._warnings, *(found for c in result.cells for found in c.findings)]
        store.save(result)


def _covers(larger: Cell, smaller: Cell) -> bool:
    return larger.depth >= smaller.depth and larger.concurrency >= smaller.concurrency


def _has_changed(then: Capacity, now: Capacity) -> bool:
    """Return whether the serve or the task changed. A restart is allowed, as after a crash."""
    is_same_job = (then.base_url, then.model, then.task) == (now.base_url, now.model, now.task)
    return not is_same_job or bool(then.serve.diff(now.serve).keys() - {"boot_id"})
