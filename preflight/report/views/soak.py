"""The view of a soak."""

from ...config.units import spoken_duration
from ...evidence.soak import Soak
from .model import Note, Table, View, describe_serve


def soak_view(soak: Soak) -> View:
    view = View(f"{soak.tier}: soak", [describe_serve(soak)], [*map(Note, soak.findings)])
    if not soak.replies:
        return view
    shown = f"{soak.replies:,} replies"
    if bound := soak.fault_rate_under:
        shown = f"No fault in {shown}, so under {100 * bound:.2g}% at 95% confidence"
    view.lead.append(
        f"{shown}. It took {spoken_duration(soak.seconds)}, with the seed {soak.seed}."
    )
    scored = "not possible on this serve"
    if soak.score_noise is not None:
        gap = f"the largest gap was {soak.largest_score_gap or 0:.3f} nats a token"
        scored = f"{soak.scored:,} replies; {gap}, and the noise {soak.score_noise:.3f}"
    rows = [
        ["cancelled", f"{soak.cancels:,} requests"],
        ["evicted", _evictions(soak)],
        [
            "preempted",
            "not reported" if soak.preemptions is None else f"{soak.preemptions:,} times",
        ],
        ["longest prompt", f"{soak.longest_prompt:,} tokens"],
        ["longest answer", f"{soak.longest_answer:,} tokens"],
        ["scored again", scored],
    ]
    view.tables.append(Table("What was shown", ["", ""], rows, brief=rows))
    met = [[condition, f"{replies:,}"] for condition, replies in soak.conditions.items()]
    view.tables.append(Table("Conditions", ["condition", "replies"], met, is_long=True))
    return view


def _evictions(soak: Soak) -> str:
    seen = "not reported" if soak.evictions is None else f"{soak.evictions:,} returning prefixes"
    pool = soak.sizing.pool_tokens if soak.sizing else None
    return f"{seen}; fresh text was {soak.new_tokens / pool:.1f} times the pool" if pool else seen
