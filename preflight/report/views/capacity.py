"""Views of pool and capacity."""

from ...config.units import spoken_size
from ...evidence.capacity import Capacity, Cell, Pool, Turn
from .model import Case, Mark, Note, View, describe_serve, figure, milliseconds


def pool_view(pool: Pool) -> View:
    view = View(f"{pool.tier}: pool", notes=[*map(Note, pool.findings)])
    if pool.binds:
        binds = "Slots bind" if pool.binds == "slots" else "Memory binds"
        share = f"{pool.share_of_target:.1%} of {pool.slots} x {pool.deployed_context:,}"
        view.lead.append(f"{binds}: {pool.live_tokens:,} live tokens, {share}.")
    if (engines := pool.engines or 1) > 1 and pool.pool_tokens:
        size = f"{pool.pool_tokens // engines:,} tokens"
        view.lead.append(f"The pool is {engines} engines of {size}, and a session lies within one.")
    cards = f", on each of {pool.cards} cards" if (pool.cards or 1) > 1 else ""
    density = f"{pool.kib_per_token:.2f}" if pool.kib_per_token else "unknown"
    rows = [
        ["KV pool, tokens", figure(pool.pool_tokens), "reported"],
        ["slots", figure(pool.slots), "reported"],
        [f"KiB a token{cards}", density, "projected"],
        ["host cache, tokens (not live)", figure(pool.host_tokens), "reported"],
        ["model context", figure(pool.model_context), "reported"],
        ["deployed context", figure(pool.deployed_context), "reported"],
        ["deepest measured prompt", figure(pool.deepest_measured), "measured"],
    ]
    if pool.draft_kv_gib:
        rows.insert(3, ["draft model's KV, GiB", figure(pool.draft_kv_gib), "reported"])
    known = [[name, value, "" if value == "unknown" else how] for name, value, how in rows]
    view.add_table("Figures", ["", "value", "how it is known"], known)
    title = "On paper; only `preflight capacity` qualifies these"
    rows = [
        [
            f"{p.sessions} x {p.depth:,}",
            p.kind + ", if restarted with a larger context" * p.needs_another_boot,
        ]
        for p in pool.projections
    ]
    view.add_table(title, ["sessions x depth", "how it is known"], rows)
    return view


def capacity_view(grid: Capacity) -> View:
    corners = [f"{corner.sessions} to {spoken_size(corner.depth)}" for corner in grid.envelope]
    sessions = " session to" if grid.envelope and grid.envelope[0].sessions == 1 else " sessions to"
    envelope = ", ".join(corners).replace(" to", sessions, 1) or "nothing"
    serve = describe_serve(grid)
    view = View(f"{grid.tier}: capacity", [serve, f"Qualified: {envelope}."])
    view.notes = [*map(Note, grid.findings)]
    header = ["cell", "verdict", "right", "at once", "errors", "preempted"]
    header += ["cold TTFT", "warm TTFT", "ITL"]
    view.add_table("Cells; TTFT is median / slowest", header, [*map(_row, grid.cells)])
    view.cases = [
        Case(cell.name, _status(cell), "; ".join(f"{f.code}: {f.message}" for f in cell.findings))
        for cell in grid.cells
    ]
    return view


def on_paper(cell: Cell) -> str:
    return {True: "fits on paper", False: "over the pool", None: ""}[cell.fits_pool]


def _status(cell: Cell) -> str:
    return cell.verdict if cell.kind == "measured" else "skipped"


def _row(cell: Cell) -> list[str]:
    if cell.kind == "projected":
        return [cell.name, "not run", *[""] * 6, on_paper(cell)]
    itl = (cell.warm or cell.cold or Turn()).itl_median_ms
    return [
        cell.name,
        Mark(cell.verdict),
        f"{cell.right}/{cell.concurrency}",
        *map(figure, (cell.at_once, cell.errors, cell.preemptions)),
        *map(_ttft, (cell.cold, cell.warm)),
        "" if itl is None else milliseconds(itl),
    ]


def _ttft(turn: Turn | None) -> str:
    return f"{milliseconds(turn.ttft_median_ms)} / {milliseconds(turn.ttft_max_ms)}" if turn else ""
