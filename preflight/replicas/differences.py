"""Find where replicas differ, and which of them are the minority."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from statistics import median, median_low, quantiles

from ..config.replicas import Trait
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.run import Difference, Run
from .merge import named

_NOT_TOLD = "not told"
# A gate is no benchmark, so only a gross difference counts.
_SLOWER = 2
_LEAST_DELAY_S = 0.25
_FEWEST_TIMED = 3
_ONE_INDEX = (
    "Relaunch the odd replica with the pooling, weights and precision that built the index."
)
# Each trait is made of these fields of a run, or of its serve's identity.
_FIELDS: dict[Trait, list[str]] = {
    "version": ["engine", "version"],
    "model": ["model"],
    "window": ["context_limit"],
    "template": ["template_tokens"],
    "fingerprint": ["fingerprint"],
}
_SUBJECTS = {
    "template": "the template (tokens of a fixed prompt)",
    "fingerprint": "the fingerprint (weights, their file, or launch settings)",
    "latency": "the time of the same requests",
    "drift": "what the model predicts",
}


def differing_fields(runs: Sequence[Run]) -> set[str]:
    """Return the fields of the serves' identities that differ, and "model" if that does."""
    # A missing count of tokens matches any other, so it must not stand between two that differ.
    serves = sorted((run.serve for run in runs), key=lambda serve: serve.template_tokens or 0)
    fields = {field for one, other in pairwise(serves) for field in one.diff(other)}
    return fields | {"model"} if len({run.model for run in runs}) > 1 else fields


def differences(runs: Sequence[Run], our_lag_s: float) -> list[Difference]:
    """Compare the replicas that answered. `our_lag_s` is this process's longest own delay."""
    runs = [run for run in runs if any(seen.status == 200 for seen in run.observations)]
    found: list[Difference] = []
    differing = differing_fields(runs)
    for trait, fields in _FIELDS.items():
        if differing.intersection(fields):
            known = [run for run in runs if trait != "template" or run.serve.template_tokens]
            found += split(trait, {run.base_url: _value(run, fields) for run in known})
    for feature in sorted({feature for run in runs for feature in run.supports}):
        tried = {run.base_url: run.supports[feature] for run in runs if feature in run.supports}
        found += split("supports", tried, feature)
    return [*found, *_slower(runs, our_lag_s)]


def _value(run: Run, fields: list[str]) -> str:
    facts = dict(run.serve, model=run.model)
    return " ".join(str(facts[field]) for field in fields if facts[field]) or _NOT_TOLD


def findings_of(
    found: Sequence[Difference], must_match: Collection[str], drift_code: str | None = None
) -> Iterator[Finding]:
    """Yield one finding for each set of odd replicas, since their differences come together.

    With a `drift_code`, a difference in drift fails under that code.
    """
    failing = dict.fromkeys(must_match, "replicas-differ")
    if drift_code:
        failing["drift"] = drift_code
    alike = defaultdict[tuple[str | None, tuple[str, ...]], list[Difference]](list)
    for difference in found:
        alike[failing.get(difference.trait), tuple(difference.odd)].append(difference)
    for (code, odd), group in alike.items():
        text = "; ".join(map(_in_words, group))
        seen = f"{named(odd)}: {text}" if odd else f"there is no majority: {text}"
        fix = _ONE_INDEX if code == "vectors-moved" else None
        yield finding(code or "replicas-differ", seen, effect="fails" if code else None, fix=fix)


def split(trait: Trait, values: dict[str, str], feature: str | None = None) -> list[Difference]:
    groups = defaultdict[str, list[str]](list)
    for url, value in values.items():
        groups[value].append(url)
    if len(groups) < 2:
        return []
    ranked = dict(sorted(groups.items(), key=lambda group: -len(group[1])))
    most, *rest = ranked.values()
    odd = [url for urls in rest for url in urls] if len(most) > len(rest[0]) else []
    return [Difference(trait=trait, feature=feature, values=ranked, odd=odd)]


def _slower(runs: Sequence[Run], our_lag_s: float) -> list[Difference]:
    """Find replicas that are slower than the others on three in four of the same requests."""
    times = {
        run.base_url: {
            seen.sample: seen.timings.end_s - seen.timings.start_s
            for seen in run.observations
            if seen.sample and seen.status == 200 and not seen.error and not seen.alone
        }
        for run in runs
    }
    by_sample = defaultdict[str, list[float]](list)
    for own in times.values():
        for sample, seconds in own.items():
            by_sample[sample].append(seconds)
    # With the lower median, the quicker of two replicas is the standard.
    usual = {sample: median_low(taken) for sample, taken in by_sample.items() if len(taken) > 1}
    margin = max(_LEAST_DELAY_S, 4 * our_lag_s)
    slow: dict[str, list[str]] = {}
    for url, own in times.items():
        pairs = [(seconds, usual[sample]) for sample, seconds in own.items() if sample in usual]
        excess = [seconds - max(_SLOWER * other, other + margin) for seconds, other in pairs]
        if len(excess) >= _FEWEST_TIMED and quantiles(excess, method="inclusive")[0] > 0:
            slow.setdefault(f"{median(pair[0] for pair in pairs):.2g} s", []).append(url)
    if not (odd := [url for urls in slow.values() for url in urls]):
        return []
    others = {f"{median(usual.values()):.2g} s": [url for url in times if url not in odd]}
    return [Difference(trait="latency", values=others | slow, odd=odd)]


def _in_words(difference: Difference) -> str:
    subject = _SUBJECTS.get(difference.trait, f"the {difference.trait}")
    subject = f"support for {difference.feature}" if difference.feature else subject
    if not difference.odd:
        parts = (f"{value} on {named(urls)}" for value, urls in difference.values.items())
        return f"{subject} is {', and '.join(parts)}"
    (usual, most), *rest = difference.values.items()
    others = "the other" if len(most) == 1 else f"{len(most)} others"
    return f"{subject} is {named([value for value, _ in rest])}, and {usual} on {others}"
