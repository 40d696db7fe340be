"""Where replicas differ, and which are the minority."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from statistics import median, quantiles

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
_TOLD: dict[Trait, Callable[[Run], object]] = {
    "version": lambda run: " ".join(filter(None, [run.serve.engine, run.serve.version])),
    "model": lambda run: run.model,
    "window": lambda run: run.serve.context_limit,
    "template": lambda run: run.serve.template_tokens,
    "fingerprint": lambda run: run.serve.fingerprint,
}
_SUBJECTS = {
    "template": "the template (tokens of a fixed prompt)",
    "fingerprint": "the fingerprint (weights, their file, or launch settings)",
    "latency": "the time of the same requests",
    "drift": "what the model predicts",
}


def differences(runs: Sequence[Run], our_lag_s: float) -> list[Difference]:
    """Among those that answered. `our_lag_s` is the longest that this process kept one waiting."""
    runs = [run for run in runs if any(each.status == 200 for each in run.observations)]
    found: list[Difference] = []
    for trait, read in _TOLD.items():
        values = {run.base_url: str(read(run) or _NOT_TOLD) for run in runs}
        # A count that a broken reply lacks is no other template.
        if trait == "template":
            values = {url: value for url, value in values.items() if value != _NOT_TOLD}
        found += split(trait, values)
    for feature in sorted({feature for run in runs for feature in run.supports}):
        tried = {run.base_url: run.supports[feature] for run in runs if feature in run.supports}
        found += split("supports", tried, feature)
    return [*found, *_slower(runs, our_lag_s)]


def findings_of(
    found: Sequence[Difference], must_match: Collection[str], drift_code: str | None = None
) -> Iterator[Finding]:
    """One for each set of odd replicas: a new version brings its other differences with it.

    With a `drift_code`, a difference in drift fails under that code.
    """
    failing = dict.fromkeys(must_match, "replicas-differ")
    if drift_code:
        failing["drift"] = drift_code
    alike = defaultdict[tuple[str | None, tuple[str, ...]], list[Difference]](list)
    for difference in found:
        alike[failing.get(difference.trait), tuple(difference.odd)].append(difference)
    for (code, odd), group in alike.items():
        told = "; ".join(map(_in_words, group))
        seen = f"{named(odd)}: {told}" if odd else f"there is no majority: {told}"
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
    """A replica is slow where three in four of its requests are, against the others' same ones."""
    times = {
        run.base_url: {
            each.sample: each.timings.end_s - each.timings.start_s
            for each in run.observations
            if each.sample and each.status == 200 and not each.error and not each.alone
        }
        for run in runs
    }
    by_sample = defaultdict[str, list[float]](list)
    for own in times.values():
        for sample, seconds in own.items():
            by_sample[sample].append(seconds)
    # The lower median, so that of two replicas the quicker is the measure.
    usual = {key: sorted(each)[(len(each) - 1) // 2] for key, each in by_sample.items() if each[1:]}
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


def _in_words(each: Difference) -> str:
    subject = _SUBJECTS.get(each.trait, f"the {each.trait}")
    subject = f"support for {each.feature}" if each.feature else subject
    if not each.odd:
        told = (f"{value} on {named(urls)}" for value, urls in each.values.items())
        return f"{subject} is {', and '.join(told)}"
    (usual, most), *rest = each.values.items()
    others = "the other" if len(most) == 1 else f"{len(most)} others"
    return f"{subject} is {named([value for value, _ in rest])}, and {usual} on {others}"
